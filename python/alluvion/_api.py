"""The package's functions. Each turns its keywords into a command's arguments."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import date
from typing import Any, Protocol, TypeAlias, Unpack

from ._feed import Feed
from ._keys import Names, TableKeys
from ._process import Call, spell
from ._results import Document, Error, Job, TableComparison, Verification
from ._values import read_rows


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None, /) -> object: ...


class LazyFrame(Protocol):
    def collect(self) -> object: ...


class Dataset(Protocol):
    def to_batches(self) -> object: ...


class DatabaseCursor(Protocol):
    def fetchmany(self, size: int, /) -> object: ...


File: TypeAlias = str | os.PathLike[str]
Place: TypeAlias = File | Mapping[str, object]
"""A path, a URL, or the map that a project file has under `source` or `destination`."""
Data: TypeAlias = Iterable[object] | ArrowStream | LazyFrame | Dataset | DatabaseCursor
"""A table of pandas, polars or Arrow; a database's cursor; or an iterable of dicts, of lists, or of such tables."""
Source: TypeAlias = Place | Data | Callable[..., Data]
"""A function gets the bookmark of the table's `cursor`, or None if all rows are wanted."""


def sync(
    source: Source,
    destination: Place,
    *,
    table: Names | None = None,
    dry_run: bool = False,
    full_refresh: bool = False,
    drop_history: bool = False,
    follow: bool = False,
    memory: str | None = None,
    parallel: int | None = None,
    env_file: File | None = None,
    progress: bool = True,
    **keys: Unpack[TableKeys],
) -> Job:
    """Loads a source into a destination, as `alluvion sync` does.

    `table` names the table of Python data or of a file, and chooses among the tables of a folder or a database. Any key
    of a table in a project file is a keyword.

    Python data counts as all rows of the table, unless `cursor` or `extract="incremental"` is given. If it raises an
    exception, nothing is changed, and the exception is raised again. Any other failure raises `Error`.
    """
    flags = _flags(
        dry_run=dry_run,
        full_refresh=full_refresh,
        drop_history=drop_history,
        follow=follow,
        memory=memory,
        parallel=parallel,
        env_file=env_file,
    )
    return Job._all_in(_with_source("sync", flags, source, destination, table, keys, progress))[0]


def run(
    config: File | None = None,
    *,
    syncs: Names | None = None,
    tables: Names | None = None,
    start: str | int | date | None = None,
    end: str | int | date | None = None,
    shard: str | None = None,
    dry_run: bool = False,
    full_refresh: bool = False,
    allow_mass_delete: bool = False,
    drop_history: bool = False,
    follow: bool = False,
    memory: str | None = None,
    parallel: int | None = None,
    env_file: File | None = None,
    progress: bool = True,
) -> list[Job]:
    """Runs the syncs of a project file, as `alluvion run` does, and gives a job for each.

    `start` and `end` are the range of a backfill of `tables`, and `shard` is like "2/4".
    """
    flags = _flags(
        config=config,
        table=tables,
        shard=shard,
        dry_run=dry_run,
        full_refresh=full_refresh,
        allow_mass_delete=allow_mass_delete,
        drop_history=drop_history,
        follow=follow,
        memory=memory,
        parallel=parallel,
        env_file=env_file,
        **{"from": start, "to": end},
    )
    return Job._all_in(Call(["run", "--json", *flags, "--", *_texts("syncs", syncs)], progress).document())


def verify(
    source: Source | None = None,
    destination: Place | None = None,
    *,
    table: Names | None = None,
    syncs: Names | None = None,
    repair: bool = False,
    limit: int | None = None,
    memory: str | None = None,
    parallel: int | None = None,
    env_file: File | None = None,
    progress: bool = True,
    **keys: Unpack[TableKeys],
) -> Verification:
    """Compares a source with its destination row by row, as `alluvion verify` does. Differences raise nothing.

    Without a destination, the first argument is a project file. Keys that are left out are as in the table's last load.
    """
    flags = _flags(
        sync=syncs,
        repair=repair,
        allow_mass_delete=keys.pop("allow_mass_delete", None) if repair else None,
        limit=limit,
        memory=memory,
        parallel=parallel,
        env_file=env_file,
    )
    if destination is not None:
        document = _with_source("verify", flags, source, destination, table, keys, progress)
    elif not isinstance(source, str | os.PathLike | None) or table or keys:
        hint = "give a source and a destination; for a project file, choose with `syncs`, and set no table key"
        raise Error("config", "there is no destination", hint)
    else:
        document = Call(["verify", "--json", *flags, *_flags(config=source)], progress).document()
    tables = [TableComparison._read(table) for table in document["tables"]]
    return Verification(document["ok"], tables, Job._all_in(document))


def query(
    destination: Place, sql: str, *, memory: str | None = None, env_file: File | None = None
) -> list[dict[str, Any]]:
    """Runs one statement that only reads, and gives a dict for each row, with values of Python's own types."""
    flags = _flags(format="typed", memory=memory, env_file=env_file)
    return read_rows(Call(["query", *flags, "--", _place(destination), sql], shows_progress=False).output())


def _with_source(
    command: str,
    flags: list[str],
    source: object,
    destination: Place,
    table: Names | None,
    keys: Mapping[str, object],
    progress: bool,
) -> Document:
    flags = [*flags, *_flags(table=table, table_keys=json.dumps(keys, default=spell))]
    with ExitStack() as stack:
        feed = None
        if isinstance(source, Mapping) and "type" not in source:
            hint = "put one record in a list; a dict by itself describes a source, as in a project file"
            raise Error("config", "the source is a dict without `type`", hint)
        if isinstance(source, str) and source == "-":
            raise Error("config", "standard input is no source in Python", "read it, and pass its records")
        if not isinstance(source, str | os.PathLike | Mapping):
            if not isinstance(table, str):
                raise Error("config", "Python data needs the name of its table", 'give it like table="orders"')
            named = [keys[key] for key in ("key", "cursor") if keys.get(key)]
            # Beside a key or a cursor, row numbers would make a row look changed whenever it moves.
            seeks_ids = not named or any(isinstance(own, list | tuple) and "index" in own for own in [named, *named])
            feed = stack.enter_context(Feed(source, table, bool(keys.get("cursor")), seeks_ids))
            source = feed.source()
        return Call([command, "--json", *flags, "--", _place(source), _place(destination)], progress, feed).document()


def _place(place: object) -> str:
    if isinstance(place, Mapping):
        return json.dumps(place, default=spell)
    if isinstance(place, str | os.PathLike):
        return os.fsdecode(place)
    raise Error("config", f"the destination is of the type {type(place).__name__}", "give a path, a URL or a dict")


def _texts(keyword: str, value: object) -> list[str]:
    if value is None:
        return []
    value = value if isinstance(value, str | int | float) else spell(value)
    # The program would take no names for all of them.
    if value == []:
        raise Error("config", f"the list of {keyword.removesuffix('s')}s is empty", "name some, or pass None for all")
    return [str(each) for each in (value if isinstance(value, list) else [value])]


def _flags(**values: object) -> list[str]:
    """True is a flag without a value, and a list repeats its flag."""
    flags = []
    for keyword, value in values.items():
        flag = "--" + keyword.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not False:
            flags += [f"{flag}={text}" for text in _texts(keyword, value)]
    return flags
