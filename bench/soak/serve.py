"""Twenty syncs under `serve`, through a crash of their source and a kill of the server."""

import json
import re
import statistics
import subprocess
import time
import urllib.request
from collections import Counter
from pathlib import Path

from .. import ALLUVION, postgres

SYNCS = 20
ROWS = 5000
# The memory is flat if its last quarter is within this of its second; the first is for warming up.
MOST_GROWTH = 1.15
EXTRACTS: list[dict[str, object]] = [
    {"extract": "full"},
    {"extract": "incremental", "cursor": "changed", "lookback": "5s", "reconcile": True},
    {"extract": "log"},
    {"extract": "full", "mode": "replace"},
]


def set_up(source: postgres.Server, destination: postgres.Server, folder: Path, settings: dict[str, str]) -> None:
    syncs = {}
    for at in range(SYNCS):
        source.sql(
            f"create table t{at} (id serial primary key, note text, changed timestamptz default now())",
            f"insert into t{at} (note) select md5(n::text) from generate_series(1, {ROWS}) as n",
        )
        syncs[f"sync{at}"] = {
            "source": source.url(),
            "destination": "warehouse.duckdb" if at < SYNCS // 2 else destination.url(),
            "tables": [f"t{at}"],
            **({"follow": True} if at in (2, 10) else {"schedule": f"every {5 + at % 6}s"}),
            **EXTRACTS[at % len(EXTRACTS)],
            **settings,
        }
    (folder / "alluvion.yml").write_text(json.dumps({"syncs": syncs}, indent=1))


def change(source: postgres.Server) -> None:
    statements = (
        f"update t{at} set note = md5(random()::text), changed = now() where random() < 0.002;"
        f"insert into t{at} (note) values ('new'); delete from t{at} where id = (select min(id) from t{at})"
        for at in range(SYNCS)
    )
    source.sql(";".join(statements))


class Served:
    def __init__(self, folder: Path) -> None:
        self.log = folder / f"log-{time.monotonic_ns()}"
        with self.log.open("w") as log:
            command = [ALLUVION, "serve", "--listen", "127.0.0.1:0", "--log-format", "json"]
            self.process = subprocess.Popen(command, cwd=folder, stderr=log)
        while "\n" not in (text := self.log.read_text()):
            time.sleep(0.05)
        self.url: str = json.loads(text.splitlines()[0])["url"]
        self.memory: list[float] = []
        self.slowest_answer = 0.0

    def look(self) -> list[dict[str, object]]:
        """Notes its memory, and asks what the page asks."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.memory.append(int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024)
        started = time.monotonic()
        with urllib.request.urlopen(f"{self.url}/api/syncs") as reply:
            syncs: list[dict[str, object]] = json.load(reply)["syncs"]
        self.slowest_answer = max(self.slowest_answer, time.monotonic() - started)
        return syncs

    def quarters(self) -> list[float]:
        size = len(self.memory) // 4
        return [statistics.median(self.memory[at * size : (at + 1) * size]) for at in range(4)]

    def report(self) -> None:
        lines = [json.loads(line) for line in self.log.read_text().splitlines()]
        jobs = Counter(line["status"] for line in lines if "status" in line)
        quarters = ", ".join(f"{quarter:.0f}" for quarter in self.quarters())
        print(f"jobs {dict(jobs)}; median MiB by quarter {quarters}; peak {max(self.memory):.0f} MiB")
        print(f"the slowest answer took {self.slowest_answer * 1000:.0f} ms")
        for message, times in Counter(line["message"] for line in lines if line["level"] != "info").most_common(5):
            print(f"  {times} times: {message}")


def attend(server: Served, source: postgres.Server, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        change(source)
        server.look()
        time.sleep(0.5)


def soak(
    source: postgres.Server, destination: postgres.Server, folder: Path, settings: dict[str, str], minutes: float
) -> None:
    set_up(source, destination, folder, settings)
    server = Served(folder)
    try:
        attend(server, source, minutes * 12)
        server.process.kill()
        server.process.wait()
        server.report()
        server = Served(folder)
        attend(server, source, minutes * 12)
        source.stop("immediate")
        time.sleep(5)
        source.start()
        attend(server, source, minutes * 36)
        # No run is started by hand: the schedules alone must bring the last changes.
        time.sleep(30)
        if failing := [sync["name"] for sync in server.look() if sync["errors"]]:
            raise SystemExit(f"these still fail: {failing}")
    finally:
        server.process.terminate()
    if server.process.wait() != 0:
        raise SystemExit("the server did not exit with 0")
    server.report()
    subprocess.run([ALLUVION, "verify"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print(f"verify agrees on all {SYNCS} syncs")
    if server.quarters()[3] > server.quarters()[1] * MOST_GROWTH:
        raise SystemExit("the memory has grown")
