"""Python's values from the program's exact texts: the cells of a query, and a bookmark."""

import base64
import json
import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID


def _unescape(text: str) -> bytes:
    return re.sub(rb"\\x(..)", lambda found: bytes([int(found[1], 16)]), text.encode())


def _fraction(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


# By the program's names for the kinds of cells.
_READERS: dict[str, Callable[[str], object]] = {
    "integer": int,
    "decimal": Decimal,
    "float": float,
    "boolean": lambda text: text == "true",
    "json": lambda text: json.loads(text, parse_float=_fraction),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": lambda text: datetime.fromisoformat(text.replace(" UTC", "Z")),
    "uuid": UUID,
    "hex_bytes": lambda text: bytes.fromhex(text.removeprefix("\\x")),
    "escaped_bytes": _unescape,
    "base64_bytes": base64.b64decode,
}


def read_value(text: str | None, kind: str) -> Any:
    """What Python has no value for, such as the date `infinity`, stays text."""
    if text is None or kind not in _READERS:
        return text
    try:
        return _READERS[kind](text)
    except (ValueError, ArithmeticError):
        return text


def read_rows(output: bytes) -> list[dict[str, Any]]:
    """The first line has the columns. A name that is repeated gets a suffix."""
    header, *rows = output.splitlines() or [b"[]"]
    kinds: dict[str, str] = {}
    for name, kind in json.loads(header):
        free, count = name, 0
        while free in kinds:
            count += 1
            free = f"{name}_{count}"
        kinds[free] = kind
    return [
        {name: read_value(text, kind) for (name, kind), text in zip(kinds.items(), json.loads(row), strict=True)}
        for row in rows
    ]
