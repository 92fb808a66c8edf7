"""with_extension.py SOURCE DESTINATION: copies the wide table with DuckDB's postgres extension, without its key."""

import sys
import sysconfig
from pathlib import Path

import duckdb


def main(source: str, destination: str) -> None:
    [extension] = Path(sysconfig.get_path("purelib")).glob("duckdb_extension_*/extensions/*/*.duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(f"load '{extension}'")
        database.execute(f"attach '{source}' as source (type postgres, read_only)")
        database.execute(f"attach '{destination}' as destination {'(type postgres)' if '://' in destination else ''}")
        database.execute("create table destination.wide as from source.wide")


if __name__ == "__main__":
    main(*sys.argv[1:])
