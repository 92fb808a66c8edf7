"""pgbench's tables as histories. Each of its transactions adds the same amount to an account, a teller and a branch."""

from .. import postgres
from .pgbench import PostgresSource

SAMPLES = 300
TABLES = {"accounts": "abalance", "tellers": "tbalance", "branches": "bbalance"}
SETTINGS = {"mode": "history", "tables": PostgresSource.keyed}


def check(source: postgres.Server, destination: postgres.Server) -> None:
    """The destination must have followed the log since before the first transaction."""
    as_of = "_sync_valid_from <= at and (_sync_valid_to > at or _sync_valid_to is null)"
    sums = ", ".join(f"(select sum({column}) from pgbench_{table} where {as_of})" for table, column in TABLES.items())
    commits = "pgbench_branches where _sync_version > 1"
    sampled = f"select _sync_valid_from as at from {commits} order by random() limit {SAMPLES}"
    rows = destination.sql(f"select concat_ws(' ', {sums}) from ({sampled}) as times").splitlines()
    if unequal := [row for row in rows if len(row.split()) != len(TABLES) or len(set(row.split())) > 1]:
        raise SystemExit(f"the balances differ at {len(unequal)} of {len(rows)} commit times: {unequal[:3]}")
    versions = destination.sql(f"select count(*) from {commits}")
    transactions = source.sql("select count(*) from pgbench_history where delta <> 0")
    if versions != transactions or not rows:
        raise SystemExit(f"{transactions} transactions have left {versions} versions of the branch")
    print(f"each of {transactions} transactions has its version; the balances agree as of {len(rows)} commit times")
