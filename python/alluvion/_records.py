"""A record as a line of JSON. A value of a type that JSON lacks is a string with a mark and a letter for its type."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from ._results import Error

_MARK = "\x01"
_MARK_IN_JSON = '"\\u0001'
_MINUTE, _MICROSECOND = timedelta(minutes=1), timedelta(microseconds=1)


@dataclasses.dataclass
class Text:
    """A string that stays text, even if it looks like a date."""

    text: str


class _Tag(NamedTuple):
    letter: str
    text: str


def _tag(value: object) -> _Tag | None:
    match value:
        case Decimal():
            return _Tag("n", str(value))
        case datetime():
            offset = value.utcoffset()
            if offset is None:
                return _Tag("w", value.isoformat())
            # Before time zones, a place's offset had seconds.
            return _Tag("t", (value.astimezone(UTC) if offset % _MINUTE else value).isoformat())
        case date():
            return _Tag("D", value.isoformat())
        case UUID():
            return _Tag("u", str(value))
        case bytes() | bytearray() | memoryview():
            return _Tag("b", value.hex())
        case time():
            return _Tag("T" if value.tzinfo is None else "s", value.isoformat())
        case timedelta():
            return _Tag("i", f"PT{Decimal(f'{value // _MICROSECOND}e-6'):f}S")
        case Text():
            return _Tag("s", value.text)
    return None


def as_dict(value: Any) -> dict[Any, Any] | None:
    """The fields of anything that has them: a mapping, a database's row, a named tuple, a dataclass or a model."""
    if isinstance(value, Mapping) or hasattr(value, "keys"):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    method = getattr(value, "_asdict", None) or getattr(value, "model_dump", None)
    return dict(method()) if method else None


def _simpler(value: Any) -> object:
    """A value that is nearer to JSON."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        # Times in nanoseconds would become whole numbers.
        is_too_fine = value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] == "ns"
        return (value.astype(f"{value.dtype.kind}8[us]") if is_too_fine else value).tolist()
    if (fields := as_dict(value)) is None:
        raise TypeError(f"a value of the type {type(value).__name__} cannot be loaded")
    return fields


def _is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NaT or value is pandas.NA)


class Encoder:
    def __init__(self) -> None:
        self._tags = 0
        self._dump = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=self._convert).encode

    def encode(self, record: dict[Any, Any], number: int) -> str:
        self._tags = 0
        try:
            line = self._dump(record)
            # Any further mark starts a string of the caller's own.
            if line.count(_MARK_IN_JSON) == self._tags:
                return line
        except (TypeError, ValueError, RecursionError):
            pass
        try:
            return self._dump(self._walk(record, f"input row {number}", ()))
        except (ValueError, RecursionError) as cause:
            raise Error("data", f"input row {number} contains itself, or is too large for JSON") from cause

    def _convert(self, value: object) -> object:
        if _is_missing(value):
            return None
        if tag := _tag(value):
            self._tags += 1
            return f"{_MARK}{tag.letter}{tag.text}"
        return _simpler(value)

    def _walk(self, value: object, place: str, path: tuple[str, ...]) -> object:
        """The slow way. It protects marks, spells any key, and names the field at fault."""
        match value:
            case str() if value.startswith(_MARK):
                return Text(value)
            case str() | int() | float() | None:
                return value
            case dict():
                names = [key if isinstance(key, str | int | float | None) else str(key) for key in value]
                if len(set(names)) < len(value):
                    raise Error("data", f"{place}: two keys of `{'.'.join(path)}` have the same text")
                members = zip(names, value.values(), strict=True)
                return {name: self._walk(inner, place, (*path, str(name))) for name, inner in members}
            case list() | tuple():
                return [self._walk(inner, place, path) for inner in value]
        if _is_missing(value) or _tag(value):
            return value
        try:
            simpler = _simpler(value)
        except TypeError as cause:
            hint = "convert it, as with str(), or leave it out of the record"
            raise Error("data", f"{place}: `{'.'.join(path)}`: {cause}", hint) from None
        return self._walk(simpler, place, path)
