"""with_python.py FORM FILE DESTINATION TABLE: loads through the Python package, and prints the seconds of the call.

The form `generator` yields a file's records, `table` holds a Parquet file as an Arrow table, and `path` names the file.
"""

import sys
import time
from collections.abc import Iterator

import alluvion


def orders(path: str) -> Iterator[object]:
    """With the parser that dlt's generator has."""
    import orjson

    with open(path, "rb") as file:
        yield from map(orjson.loads, file)


def arrow_table(path: str) -> alluvion.Source:
    from pyarrow import parquet

    table: alluvion.Source = parquet.read_table(path)
    return table


def main(form: str, path: str, destination: str, table: str) -> None:
    source = orders(path) if form == "generator" else arrow_table(path) if form == "table" else path
    started = time.monotonic()
    alluvion.sync(source, destination, table=table, key="id")
    print(time.monotonic() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
