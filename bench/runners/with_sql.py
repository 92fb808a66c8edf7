"""What one would write by hand in DuckDB's SQL: no system columns, no sweep, no check of types.

with_sql.py JSONL DATABASE [FOLDER] merges the orders; with a folder, it also writes the tables there as CSV.
"""

import sys

import duckdb

CUSTOMER = ["id", "name", "email", "address.city", "address.zip", "address.country"]
TABLES = {
    "orders": "select id, status, created_at, currency, total, paid, note, "
    + ", ".join(f"customer.{path} as customer__{path.replace('.', '__')}" for path in CUSTOMER)
    + " from incoming",
    "items": "select id, item, line.sku, line.name, line.qty, line.price from lines",
    "discounts": "select id, item, generate_subscripts(line.discounts, 1) - 1 as discount, "
    "unnest(line.discounts, recursive := true) from lines",
    "tags": "select id, generate_subscripts(tags, 1) - 1 as tag, unnest(tags) as value from incoming",
}


def merge_orders(database: duckdb.DuckDBPyConnection, path: str, folder: str | None) -> None:
    is_first = not database.execute("show tables").fetchall()
    database.begin()
    database.execute("create temp table incoming as select * from read_ndjson($1)", [path])
    lines = "select id, generate_subscripts(items, 1) - 1 as item, unnest(items) as line from incoming"
    database.execute(f"create temp view lines as {lines}")
    for table, rows in TABLES.items():
        if not is_first:
            database.execute(f"delete from {table} where id in (select id from incoming)")
        database.execute(f"create table {table} as {rows}" if is_first else f"insert into {table} {rows}")
    database.commit()
    for table in TABLES if folder else []:
        database.execute(f"copy {table} to '{folder}/{table}.csv' (header false)")


def main(source: str, path: str, folder: str | None = None) -> None:
    with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as database:
        merge_orders(database, source, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
