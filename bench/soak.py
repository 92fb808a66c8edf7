"""Follows a log from one Postgres server into another under pgbench's writes: first through kills and restarts, then
undisturbed, to measure the lag."""

import argparse
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from . import ALLUVION, postgres
from .postgres import Server

PROJECT = """
syncs:
  soak:
    source: {source}
    destination: {destination}
    extract: log
    tables: [pgbench_accounts, pgbench_branches, pgbench_tellers, pgbench_history, documents]
"""

# The history has no key, so it is appended to, and shows a change that arrives twice.
SETUP = """
alter table pgbench_history replica identity full;
create table documents (id bigint primary key, version int, body text);
create function long_text() returns text
  return (select string_agg(md5(random()::text), '') from generate_series(1, 200));
insert into documents select n, 0, long_text() from generate_series(1, 200) n
"""

# Long values that the log does not send, under keys that change, go and return.
DOCUMENTS = r"""
\set id random(1, 400)
\set other random(1, 400)
begin;
lock documents in share row exclusive mode;
insert into documents values (:id, 0, long_text()) on conflict (id) do update set version = documents.version + 1;
delete from documents where id = :other and version % 3 = 0;
update documents set id = :other where id = :id and not exists (select from documents where id = :other);
commit;
"""

CHANGES_A_TRANSACTION = 50
STEADY = r"""
\set first random(0, 1999) * 50
begin;
update pgbench_accounts set abalance = abalance + 1 where aid > :first and aid < :first + 50;
update pgbench_branches set filler = extract(epoch from clock_timestamp())::text;
commit;
"""

COLUMNS = {
    "pgbench_accounts": "aid, bid, abalance, filler",
    "pgbench_branches": "bid, bbalance, filler",
    "pgbench_tellers": "tid, bid, tbalance, filler",
    "pgbench_history": "tid, bid, aid, delta, mtime, filler",
    "documents": "id, version, body",
}


class Soak:
    def __init__(self, source: Server, destination: Server, folder: Path) -> None:
        self.source, self.destination, self.folder = source, destination, folder
        project = PROJECT.format(source=source.url(), destination=destination.url())
        for name, text in [("alluvion.yml", project), ("documents.sql", DOCUMENTS), ("steady.sql", STEADY)]:
            (folder / name).write_text(text)
        self.pgbench("-i", "-q").wait()
        source.sql(SETUP)

    def pgbench(self, *arguments: str) -> subprocess.Popen[str]:
        command = [postgres.program("pgbench"), "-n", *arguments, self.source.url()]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def alluvion(self, *arguments: str) -> subprocess.Popen[str]:
        command = [ALLUVION, *arguments]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def writer(self) -> subprocess.Popen[str]:
        return self.pgbench("-c", "2", "-T", "3600", "-R", "500", "-b", "tpcb-like@9", "-f", "documents.sql@1")

    def disturb(self, kills: int, chance: random.Random) -> None:
        restarts = dict(zip(chance.sample(range(1, kills), 2), [self.source, self.destination], strict=True))
        writer = self.writer()
        try:
            for kill in range(kills):
                follower = self.alluvion("run", "--follow")
                try:
                    time.sleep(chance.uniform(0.05, 3))
                    if restarted := restarts.get(kill):
                        restarted.stop("immediate")
                        restarted.start()
                        writer = writer if writer.poll() is None else self.writer()
                        time.sleep(5)
                    if follower.poll() is not None:
                        raise SystemExit(f"a run ended by itself:\n{follower.communicate()[0]}")
                finally:
                    follower.kill()
                    follower.wait()
        finally:
            writer.kill()
            writer.wait()

    def measure_lag(self, rate: int, seconds: int) -> None:
        follower = self.alluvion("run", "--follow")
        transactions = str(rate // CHANGES_A_TRANSACTION)
        writer = self.pgbench("-T", str(seconds), "-R", transactions, "-f", "steady.sql")
        age = "select extract(epoch from clock_timestamp()) - filler::text::numeric from pgbench_branches"
        lags: list[float] = []
        try:
            time.sleep(2)
            while writer.poll() is None:
                lags.append(float(self.destination.sql(age) or "inf"))
                time.sleep(0.2)
        finally:
            writer.kill()
            follower.terminate()
        expect_success(follower)
        reached = float(writer.communicate()[0].split("tps = ")[1].split()[0]) * CHANGES_A_TRANSACTION
        print(f"lag at {reached:.0f} changes a second: median {statistics.median(lags):.2f} s, most {max(lags):.2f} s")

    def compare(self) -> None:
        expect_success(self.alluvion("run"))
        for table, columns in COLUMNS.items():
            digest = (
                f"select count(*), md5(string_agg(line, '' order by line)) from {table}, md5(({columns})::text) line"
            )
            expected, found = self.source.sql(digest), self.destination.sql(f"{digest} where not _sync_deleted")
            if found != expected:
                raise SystemExit(f"{table} differs: the source has {expected}, the destination {found}")
            print(f"{table}: {expected.split('|')[0]} rows, equal")


def expect_success(run: subprocess.Popen[str]) -> None:
    output = run.communicate()[0]
    if run.returncode != 0:
        raise SystemExit(f"a run failed:\n{output}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="at least 3")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    parser.add_argument("--rate", type=int, default=5000, help="changes a second while the lag is measured")
    parser.add_argument("--seconds", type=int, default=30, help="for how long it is measured")
    options = parser.parse_args()
    with postgres.server() as source, postgres.server() as destination, tempfile.TemporaryDirectory() as folder:
        soak, started = Soak(source, destination, Path(folder)), time.monotonic()
        soak.disturb(options.kills, random.Random(options.seed))
        took = time.monotonic() - started
        print(f"seed {options.seed}: {options.kills} kills, and a crash and restart of each server, in {took:.0f} s")
        soak.compare()
        soak.measure_lag(options.rate, options.seconds)
        soak.compare()


if __name__ == "__main__":
    main()
