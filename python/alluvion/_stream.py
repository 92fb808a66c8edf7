"""The caller's data as the bytes that the program reads: Arrow streams for as long as possible, then records."""

import os
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from ._frames import as_frame
from ._records import Encoder, as_dict
from ._results import Error

# It announces JSON Lines with tagged strings.
_TAGGED = b"\x01tagged\x01"
_LINES_AT_ONCE = 256
_TELL_EVERY = 0.1
_WHAT_IS_TAKEN = "give an iterable of dicts, a table of pandas, polars or Arrow, or a function that returns one"


class ReaderLeft(Exception):
    """The program reads no more, and says itself why. A BrokenPipeError could be the caller's own."""


class Stream:
    closed = False

    def __init__(self, descriptor: int, tell: Callable[[int], None]) -> None:
        """`tell` gets the number of rows so far, now and then."""
        self._descriptor, self._tell, self._tell_at = descriptor, tell, 0.0
        self._encode, self._lines = Encoder().encode, list[str]()
        self._rows, self._has_records = 0, False

    def send(self, data: Any) -> None:
        if not self._send_frame(data):
            if not isinstance(data, Iterable) or isinstance(data, str | bytes | dict):
                raise Error("config", f"the source is of the type {type(data).__name__}", _WHAT_IS_TAKEN)
            self._send_items(data)
        self._flush()

    def write(self, data: Any, /) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except BrokenPipeError:
            raise ReaderLeft from None
        return size

    def _send_items(self, items: Iterable[Any]) -> None:
        for item in items:
            if isinstance(item, dict):
                self._send_record(item)
            elif isinstance(item, list):
                self._send_items(item)
            elif not self._send_frame(item):
                if (record := as_dict(item)) is None:
                    message = f"input row {self._rows + 1} is of the type {type(item).__name__}, and not a dict"
                    raise Error("data", message, _WHAT_IS_TAKEN)
                self._send_record(record)

    def _send_frame(self, data: Any) -> bool:
        if (frame := as_frame(data)) is None:
            return False
        if frame.has_arrow_form and not self._has_records:
            frame.write_arrow(self, self._count)
        else:
            self._send_items(frame.records())
        return True

    def _send_record(self, record: dict[Any, Any]) -> None:
        """It is encoded at once, since a generator may change the dict and yield it again."""
        if not self._has_records:
            self._has_records = True
            self.write(_TAGGED)
        self._lines.append(self._encode(record, self._rows + 1))
        self._count(1)
        if len(self._lines) >= _LINES_AT_ONCE:
            self._flush()

    def _count(self, rows: int) -> None:
        self._rows += rows
        if (now := monotonic()) >= self._tell_at:
            self._tell_at = now + _TELL_EVERY
            self._tell(self._rows)
            self._flush()

    def _flush(self) -> None:
        if self._lines:
            self.write("\n".join([*self._lines, ""]).encode())
            self._lines.clear()
