"""Loads whose cost should not depend on what is around them: a small merge, an idle run, many tables, many columns."""

import json
import statistics
from collections.abc import Iterator

from . import ALLUVION
from .contents import Digest, Place
from .measure import Run, measure
from .workloads import Site

CHANGED = 1000


def median(runs: list[Run]) -> Run:
    return Run(statistics.median(run.seconds for run in runs), max(run.mib for run in runs))


def expect_numbers(place: Place, numbers: Iterator[int], column: str, rows: str) -> None:
    expected = Digest()
    for number in numbers:
        expected.add([number])
    place.expect(expected, column, rows)


def small_merge(site: Site, kind: str, count: int) -> Iterator[tuple[str, Run]]:
    """Each row has one child. The changed rows are spread evenly over the table."""
    place, folder = site.destination(kind), site.scratch()

    def load(edition: int, numbers: range) -> Run:
        with (folder / f"{edition}.jsonl").open("w") as file:
            file.writelines(f'{{"id":{n},"edition":{edition},"parts":[{{"of":{n + edition}}}]}}\n' for n in numbers)
        return run()

    def run() -> Run:
        flags = ["--table=things", "--key=id", "--extract=incremental"]
        return measure([ALLUVION, "sync", f"{folder}/*.jsonl", place.address, *flags])

    load(0, range(count))
    runs = []
    for edition in 1, 2, 3:
        changed = range(edition, count, count // CHANGED)
        runs.append(load(edition, changed))
        parts = f"things__parts c join things t on c.things__sync_id = t._sync_id where edition = {edition}"
        expect_numbers(place, (number + edition for number in changed), 'c."of"', parts)
    yield f"merging {CHANGED:,} rows into {count:,} with children", median(runs)
    yield "a run with nothing new", median([run() for _ in range(5)])
    last_job = "_alluvion.job_tables where job_id = (select max(job_id) from _alluvion.jobs)"
    expect_numbers(place, iter([0, 0]), "rows_read", last_job)


def many_tables(site: Site, kind: str, count: int) -> Iterator[tuple[str, Run]]:
    place, folder = site.destination(kind), site.scratch()
    for table in range(count):
        (folder / f"t{table}.csv").write_text("id,name\n" + "".join(f"{row},row {row}\n" for row in range(20)))
    for step in "first load", "merge":
        yield f"{count} tables of 20 rows, {step}", measure([ALLUVION, "sync", str(folder), place.address, "--key=id"])
    expect_numbers(place, iter(range(20)), "id", f"t{count - 1}")


def many_columns(site: Site, kind: str, count: int) -> Iterator[tuple[str, Run]]:
    place, path = site.destination(kind), site.scratch() / "broad.jsonl"
    # A row of 1,000 numbers would not fit into a page of Postgres.
    rows = ({"id": row} | {f"c{at}": (row + at) % 3 == 0 for at in range(1, count)} for row in range(10_000))
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    for step in "first load", "merge":
        run = measure([ALLUVION, "sync", str(path), place.address, "--key=id"])
        yield f"10,000 rows of {count:,} columns, {step}", run
    expect_numbers(
        place, (row for row in range(10_000) if (row + count - 1) % 3 == 0), "id", f"broad where c{count - 1}"
    )


def all_shapes(site: Site, kind: str, scale: float) -> Iterator[tuple[str, Run]]:
    yield from small_merge(site, kind, round(10_000_000 * scale))
    for tables in 50, 500:
        yield from many_tables(site, kind, tables)
    for columns in 100, 1000:
        yield from many_columns(site, kind, columns)
