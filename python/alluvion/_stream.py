"""The caller's data as the bytes that the program reads: Arrow streams, and chunks of pickled records."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BytesIO
from time import monotonic
from typing import Any

from ._frames import as_frame
from ._records import RecordPickler, as_dict, named, refusal
from ._results import Error

# A chunk is this, its length in eight bytes, and a pickle for each record.
_CHUNK_START = b"\x01pickle\x01"
_CHUNK_BYTES = 512 << 10
_FETCHED_ROWS = 1000
_TELL_EVERY = 0.1
_WHAT_IS_TAKEN = "give an iterable of dicts, a table of pandas, polars or Arrow, or a function that returns one"


class ReaderLeft(Exception):
    """The program reads no more, and says itself why. A BrokenPipeError could be the caller's own."""


class Stream:
    closed = False

    def __init__(self, descriptor: int, tell: Callable[[int], None], seeks_ids: bool) -> None:
        """`tell` gets the number of rows so far, now and then. With `seeks_ids`, a frame's index may hold the ids."""
        self._seeks_ids = seeks_ids
        self._descriptor, self._tell, self._tell_at, self._rows = descriptor, tell, 0.0, 0
        self._chunk = BytesIO()
        self._dump = RecordPickler(self._chunk).dump

    def send(self, data: Any) -> None:
        if hasattr(data, "fetchmany") and hasattr(data, "description"):
            self._send_items(_fetch(data))
        elif not self._send_frame(data):
            if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping):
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
            elif _is_page(item):
                self._send_items(item)
            elif not self._send_frame(item):
                if (record := as_dict(item)) is None:
                    message = f"input row {self._rows + 1} is of the type {type(item).__name__}, and not a dict"
                    raise Error("data", message, _WHAT_IS_TAKEN)
                self._send_record(record)

    def _send_frame(self, data: Any) -> bool:
        if (frame := as_frame(data, self._rows if self._seeks_ids else None)) is None:
            return False
        if frame.has_arrow_form:
            self._flush()
            frame.write_arrow(self, self._count)
        else:
            self._send_items(frame.records())
        return True

    def _send_record(self, record: dict[Any, Any]) -> None:
        """It is pickled at once, since a generator may change the dict and yield it again."""
        try:
            self._dump(record)
        except (TypeError, ValueError, RecursionError) as cause:
            raise refusal(record, self._rows + 1, cause) from None
        self._count(1)
        if self._chunk.tell() >= _CHUNK_BYTES:
            self._flush()

    def _count(self, rows: int) -> None:
        self._rows += rows
        if (now := monotonic()) >= self._tell_at:
            self._tell_at = now + _TELL_EVERY
            self._tell(self._rows)

    def _flush(self) -> None:
        if size := self._chunk.tell():
            self._chunk.seek(0)
            self.write(_CHUNK_START + size.to_bytes(8, "little") + self._chunk.read(size))
            self._chunk.seek(0)


def _is_page(item: object) -> bool:
    """A row of a database may be a list with keys, or a tuple."""
    if isinstance(item, list):
        return not hasattr(item, "keys")
    return type(item) is tuple and all(as_dict(each) is not None for each in item)


def _fetch(cursor: Any) -> Iterator[Mapping[str, Any]]:
    """The rows of a database's cursor, which are mostly tuples without names."""
    while rows := cursor.fetchmany(_FETCHED_ROWS):
        names = [column[0] for column in cursor.description]
        yield from (row if isinstance(row, Mapping) else named(names, row) for row in rows)
