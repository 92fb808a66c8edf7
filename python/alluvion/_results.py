"""What the functions return and raise, made from the program's JSON output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self

Document = Mapping[str, Any]
ErrorClass = Literal["config", "data", "conflict", "system", "transient", "stopped", "bug"]


class FromDocument:
    @classmethod
    def _read(cls: Any, document: Document, **converted: object) -> Any:
        return cls(**{own.name: document.get(own.name) for own in fields(cls)} | converted)


@dataclass(frozen=True)
class TableResult(FromDocument):
    """What a job has done to a table. The counts are of records, without their child rows."""

    schema: str
    table: str
    status: str
    read: int
    inserted: int
    updated: int
    deleted: int
    unchanged: int
    rejected: int
    error: str | None
    hint: str | None


@dataclass(frozen=True)
class Event(FromDocument):
    """A change of a table's shape, or a warning."""

    kind: str
    schema: str
    table: str
    column: str | None
    message: str


@dataclass(frozen=True)
class Job(FromDocument):
    """One run of one sync."""

    job_id: str
    sync: str | None
    destination: str
    status: str
    started_at: datetime
    finished_at: datetime | None
    tables: list[TableResult]
    events: list[Event] = field(repr=False)
    ddl: list[str] = field(repr=False)

    @classmethod
    def _all_in(cls, document: Document) -> list[Self]:
        return [
            cls._read(
                job,
                started_at=datetime.fromisoformat(job["started_at"]),
                finished_at=job["finished_at"] and datetime.fromisoformat(job["finished_at"]),
                tables=[TableResult._read(table) for table in job["tables"]],
                events=[Event._read(event) for event in job["events"]],
            )
            for job in document.get("jobs", [])
        ]


@dataclass(frozen=True)
class TableComparison(FromDocument):
    """How a table differs from its source. The counts are from before any repair."""

    sync: str | None
    schema: str
    table: str
    ok: bool
    source_rows: int
    destination_rows: int
    missing: int
    extra: int
    different: int
    repaired: int
    differences: list[dict[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class Verification:
    """It is true if no difference is left."""

    ok: bool
    tables: list[TableComparison]
    jobs: list[Job]

    def __bool__(self) -> bool:
        return self.ok


class Error(Exception):
    """A failure. If there were several, this is the first, and `others` has the rest.

    `jobs` says what the call has done nonetheless, since one table that fails does not stop the others.
    """

    def __init__(
        self,
        class_: ErrorClass,
        message: str,
        hint: str | None = None,
        others: Sequence["Error"] = (),
        jobs: Sequence[Job] = (),
    ) -> None:
        super().__init__(class_, message, hint)
        self.class_, self.message, self.hint = class_, message, hint
        self.others, self.jobs = list(others), list(jobs)

    def __str__(self) -> str:
        own = self.message + (f"\nhint: {self.hint}" if self.hint else "")
        return "\nalso: ".join([own, *map(str, self.others)])


# A traceback shows this name.
Error.__module__ = "alluvion"
