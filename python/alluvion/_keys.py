"""The keywords for a table, for editors and type checkers. The program checks them, and a test compares the lists."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

Names: TypeAlias = str | Sequence[str]


class TableKeys(TypedDict, total=False):
    """The keys of a table in a project file. None stands for the default."""

    name: str | None
    schema: str | None
    system_columns: Literal["sync", "celigo", "sdc", "none"] | None
    naming: Literal["snake", "fold", "preserve", "pipelinewise"] | None
    extract: Literal["full", "incremental", "log"] | None
    mode: Literal["append", "replace", "merge", "history"] | None
    key: Names | None
    cursor: Names | None
    lookback: str | int | timedelta | None
    reconcile: bool | None
    deletes: Literal["soft", "hard", "ignore"] | None
    unchanged: Literal["keep", "rewrite"] | None
    history_ignore: Names | None
    deleted_field: str | None
    nested: Literal["normalize", "flatten", "json"] | None
    drift: Literal["evolve", "ignore", "fail"] | None
    on_error: Literal["fail", "reject"] | None
    include: Names | None
    exclude: Names | None
    columns: Mapping[str, Mapping[str, object]] | None
    round: bool | None
    add_columns: Mapping[str, object] | None
    tenant_columns: Names | None
    masks: Sequence[Mapping[str, object]] | None
    mask_key: str | None
    where: str | None
    allow_mass_delete: bool | None
    adopt: bool | None
    shared: bool | None
    resume_from: str | int | date | None
    grants: Names | None
    indexes: Names | None
    partition_by: Names | None
    max_depth: int | None
    max_record_size: str | int | None
    max_columns: int | None
    max_child_tables: int | None
    query: str | None
    path: str | PathLike[str] | None
    pattern: str | None
    modified_after: str | date | None
    oldest_first: bool | None
    changed_files: Literal["replace", "add"] | None
    format: Literal["csv", "tsv", "parquet", "arrow", "jsonl", "json", "xlsx", "xls", "xlsb", "ods"] | None
    compression: Literal["none", "gzip", "zstd"] | None
    records: str | None
    sheet: Names | None
    source_columns: bool | None
    partitions: bool | None
    encoding: str | None
    delimiter: str | None
    quote: str | None
    escape: str | None
    header: bool | None
    ragged: bool | None
    header_rows: int | None
    skip_rows: int | None
    skip_footer: int | None
    decimal: str | None
    thousands: str | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    null_values: Names | None
    trim: bool | None
    all_text: bool | None
    publication: str | None
    wal2json_slot: Names | None
    start_from: Mapping[str, object] | None
    mongodb_shape: Literal["fields", "document"] | None
    singer_types: Literal["exact", "pipelinewise"] | None
    flatten_levels: int | None
    validate_records: bool | None
    single_record: bool | None
    method: Literal["GET", "POST"] | None
    params: Mapping[str, object] | None
    headers: Mapping[str, object] | None
    body: object
    paginate: Mapping[str, object] | None
    parent: str | None
    concurrency: int | None
    empty_on: int | Sequence[int] | None
    start: str | int | date | None
    cursor_format: str | None
    window: str | timedelta | None
    api: Literal["rest", "auto", "bulk"] | None
    blobs: bool | None
