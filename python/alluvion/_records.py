"""Records as pickles, which Python writes four times faster than JSON. The program only reads them as data."""

import dataclasses
import pickle
import sys
from collections import UserString
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from io import BytesIO
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ._results import Error

_MINUTE, _MICROSECOND = timedelta(minutes=1), timedelta(microseconds=1)
# pickle writes these without asking.
_SCALARS = {type(None), bool, int, float, str, bytes, bytearray}


@dataclasses.dataclass
class Text:
    """A string that stays text, even if it looks like a date."""

    text: str


def tagged() -> None:
    """The program reads a call of this as a typed value: a letter for the type, and then the value's text."""


def plain() -> None:
    """The program reads a call of this as its argument."""


class RecordPickler(pickle.Pickler):
    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, protocol=5)
        # No value then refers to an earlier one.
        self.fast = True

    def reducer_override(self, value: Any) -> Any:
        if value is tagged or value is plain:
            return NotImplemented
        return (tagged, (text,)) if (text := _tag(value)) else (plain, (_simpler(value),))


def _tag(value: object) -> str | None:
    match value:
        case Decimal() if not value.is_nan():
            return f"n{value}"
        # pandas.NaT is a datetime too.
        case datetime() if value != value:
            return None
        case datetime():
            offset = value.utcoffset()
            if offset is None:
                return "w" + value.isoformat()
            # Before time zones, a place's offset had seconds.
            return "t" + (value.astimezone(UTC) if offset % _MINUTE else value).isoformat()
        case date():
            return "D" + value.isoformat()
        case UUID():
            return f"u{value}"
        case time():
            return ("T" if value.tzinfo is None else "s") + value.isoformat()
        case timedelta():
            return f"iPT{Decimal(f'{value // _MICROSECOND}e-6'):f}S"
        case Text():
            return "s" + value.text
    return None


def as_dict(value: Any) -> dict[Any, Any] | None:
    """The fields of anything that has them: a mapping, a database's row, a named tuple, a dataclass or a model."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Sequence) and hasattr(value, "_fields"):
        return named(value._fields, value)
    if hasattr(value, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if dump := _dumper(value):
        return fields if isinstance(fields := dump(), dict) else None
    if callable(getattr(value, "keys", None)):
        names = list(value.keys())
        return named(names, value if isinstance(value, Sequence) else [value[name] for name in names])
    return None


def _dumper(model: Any) -> Any:
    """The method that gives the values of a Pydantic model, in version 2 or 1."""
    return getattr(model, "model_dump", None) or (hasattr(model, "__fields__") and getattr(model, "dict", None))


def named(names: Sequence[str], values: Iterable[object]) -> dict[str, Any]:
    record = dict(zip(names, values, strict=True))
    if len(record) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise Error("data", f"the data has two columns called `{repeated}`", "rename one")
    return record


class _Unknown(TypeError):
    """It has a value of a type that cannot be loaded."""


def _simpler(value: Any) -> object:
    """A value that is nearer to the built-in types."""
    if isinstance(value, Enum):
        return value.value
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NaT or value is pandas.NA):
        return None
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic | numpy.ndarray):
        return _from_numpy(value, numpy)
    match value:
        # Only NaN has no tag.
        case Decimal():
            return None
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case Set():
            return set(value)
    module, name = type(value).__module__, type(value).__name__
    is_address = module == "ipaddress" or (module.startswith("pydantic") and name.endswith(("Url", "Dsn")))
    if is_address or isinstance(value, PurePath | UserString):
        return str(value)
    if not isinstance(value, type) and (dump := _dumper(value)):
        return dump()
    if (fields := as_dict(value)) is not None:
        return fields
    if isinstance(value, Sequence):
        return list(value)
    raise _Unknown(value)


def _from_numpy(value: Any, numpy: Any) -> object:
    kind, names = value.dtype.kind, value.dtype.names
    if names:
        return list(value) if value.ndim else {name: value[name] for name in names}
    # It stands for its shortest digits, as it does when it comes in Arrow.
    if value.dtype == numpy.float32:
        return value.astype(str).astype(float).tolist()
    # tolist() makes whole numbers of times that Python lacks.
    unit = numpy.datetime_data(value.dtype)[0] if kind in "mM" else None
    if (kind == "m" and unit in ("Y", "M")) or isinstance(value, numpy.longdouble | numpy.clongdouble):
        raise _Unknown(value)
    return (value.astype(f"{kind}8[us]") if unit in ("ns", "ps", "fs", "as") else value).tolist()


def refusal(record: dict[Any, Any], number: int, cause: Exception) -> Exception:
    """What to raise for a record that could not be pickled."""
    if isinstance(cause, _Unknown):
        (value,) = cause.args
        field = ".".join(_path_to(value, record) or ["?"])
        message = f"input row {number}: `{field}`: a value of the type {type(value).__name__} cannot be loaded"
        return Error("data", message, "convert it to a built-in type, or leave it out of the record")
    if isinstance(cause, RecursionError) or "cyclic" in str(cause):
        return Error("data", f"input row {number} contains itself, or is nested too deeply")
    return cause


def _path_to(wanted: object, value: Any) -> list[str] | None:
    if type(value) is type(wanted):
        return []
    if type(value) in _SCALARS or _tag(value):
        return None
    if type(value) not in (dict, list, tuple, set, frozenset):
        return _path_to(wanted, _simpler(value))
    for name, inner in value.items() if isinstance(value, dict) else ((None, inner) for inner in value):
        if type(name) is type(wanted):
            return [f"{name}"]
        if (path := _path_to(wanted, inner)) is not None:
            return path if name is None else [f"{name}", *path]
    return None
