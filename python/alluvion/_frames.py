"""Tables of pandas, polars and Arrow. A library is used only if the caller has such a table, and so has the library."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import date
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from typing import Any, Protocol

from ._records import Text, named
from ._results import Error

# The program holds a batch in memory, so a large table is cut into batches of about this size.
_BATCH_BYTES = 2 << 20
_PANDAS_ROWS = 50_000
# Arrow takes a column of Python objects exactly if all are of one of these types.
_EXACT_TYPES = {str, bytes, bool, date, Decimal}


class Sink(Protocol):
    closed: bool

    def write(self, data: Any, /) -> int: ...


class Frame(ABC):
    has_arrow_form = True

    @abstractmethod
    def write_arrow(self, sink: Sink, count: Callable[[int], None]) -> None:
        """Writes one or more streams of Arrow IPC, and counts their rows."""

    @abstractmethod
    def records(self) -> Iterator[dict[str, Any]]: ...


def as_frame(data: Any, first_row: int | None) -> Frame | None:
    """`first_row` counts the rows before this frame. It is None if an unnamed integer index is not to be loaded."""
    pandas, polars, dataset = map(sys.modules.get, ["pandas", "polars", "pyarrow.dataset"])
    if pandas and isinstance(data, pandas.DataFrame):
        return _Pandas(data, first_row)
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame):
        return _Polars(data.collect() if isinstance(data, polars.LazyFrame) else data, polars)
    if dataset and isinstance(data, dataset.Dataset | dataset.Scanner):
        return _Arrow((data.scanner() if isinstance(data, dataset.Dataset) else data).to_reader())
    if any(library and isinstance(data, library.Series) for library in (pandas, polars)):
        raise Error("config", "a Series is no table", "pass series.to_frame(), or series.to_dict() as one record")
    return _Arrow(data) if hasattr(data, "__arrow_c_stream__") else None


def _batch_rows(rows: int, size: int) -> int:
    return max(1, rows * _BATCH_BYTES // max(size, 1))


class _Arrow(Frame):
    def __init__(self, data: Any) -> None:
        if not find_spec("pyarrow"):
            raise Error("config", f"a {type(data).__name__} needs pyarrow as a source", "pip install pyarrow")
        self._arrow = import_module("pyarrow")
        # Through the C interface, an exception of the caller's would lose its type.
        is_reader = isinstance(data, self._arrow.RecordBatchReader)
        self._reader = data if is_reader else self._arrow.RecordBatchReader.from_stream(data)

    def write_arrow(self, sink: Sink, count: Callable[[int], None]) -> None:
        arrow = self._arrow
        # Each slice of a view would be written with the buffers of all rows.
        plain = {arrow.string_view(): arrow.large_string(), arrow.binary_view(): arrow.large_binary()}
        schema = arrow.schema(
            field.with_type(next((to for view, to in plain.items() if field.type == view), field.type))
            for field in self._reader.schema
        )
        writer = arrow.ipc.new_stream(sink, schema)
        for batch in self._reader:
            batch = batch if batch.schema == schema else batch.cast(schema)
            step = _batch_rows(batch.num_rows, batch.nbytes)
            for start in range(0, batch.num_rows, step):
                writer.write_batch(part := batch.slice(start, step))
                count(part.num_rows)
        writer.close()

    def records(self) -> Iterator[dict[str, Any]]:
        return (record for batch in self._reader for record in batch.to_pylist())


class _Polars(Frame):
    def __init__(self, frame: Any, polars: Any) -> None:
        self._frame, self._polars = frame, polars
        self.has_arrow_form = not re.search(r"\b(Object|U?Int128)\b", str(frame.dtypes))

    def write_arrow(self, sink: Sink, count: Callable[[int], None]) -> None:
        frame = self._frame
        step = _batch_rows(frame.height, frame.estimated_size())
        for start in range(0, max(frame.height, 1), step):
            part, stream = frame.slice(start, step), BytesIO()
            part.write_ipc_stream(stream, compat_level=self._polars.CompatLevel.oldest())
            sink.write(stream.getbuffer())
            count(part.height)

    def records(self) -> Iterator[dict[str, Any]]:
        texts = [name for name, dtype in self._frame.schema.items() if dtype == self._polars.String]
        polars = self._polars
        frame = self._frame.with_columns(polars.col(polars.Float32).cast(polars.String).cast(polars.Float64))
        return (_with_texts(record, texts) for record in frame.iter_rows(named=True))


class _Pandas(Frame):
    def __init__(self, frame: Any, first_row: int | None) -> None:
        index = frame.index
        levels = [at for at in range(index.nlevels) if _says_more(index.get_level_values(at), frame, first_row)]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
        names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame]
        frame = frame.set_axis(list(named(names, names)), axis="columns")
        # Arrow would store a period as a count, and an interval as two fields.
        spelled = [name for name in names if _values_of(frame[name]).dtype.name.startswith(("period", "interval"))]
        self._frame = frame.astype(dict.fromkeys(spelled, "string")) if spelled else frame
        self._types = {name: _types_in(_values_of(self._frame[name])) for name in names}
        is_exact = all(len(types) <= 1 and types <= _EXACT_TYPES for types in self._types.values())
        self.has_arrow_form = is_exact and find_spec("pyarrow") is not None

    def _parts(self) -> Iterator[Any]:
        starts = range(0, max(len(self._frame), 1), _PANDAS_ROWS)
        return (self._frame.iloc[start : start + _PANDAS_ROWS] for start in starts)

    def write_arrow(self, sink: Sink, count: Callable[[int], None]) -> None:
        arrow = import_module("pyarrow")
        for part in self._parts():
            try:
                table = arrow.Table.from_pandas(part, preserve_index=False)
            except (arrow.ArrowException, TypeError, ValueError) as cause:
                message = f"the frame has no Arrow form: {'; '.join(map(str, cause.args))}"
                raise Error("data", message, "convert that column") from cause
            _Arrow(table).write_arrow(sink, count)

    def records(self) -> Iterator[dict[str, Any]]:
        texts = [name for name, types in self._types.items() if types == {str}]
        singles = [name for name in self._types if self._frame[name].dtype.name.lower() == "float32"]
        for part in self._parts():
            # By way of its digits, or 0.1 would become 0.10000000149.
            part = part.astype(dict.fromkeys(singles, "string")).astype(dict.fromkeys(singles, "Float64"))
            for row in part.astype(object).where(part.notna(), None).itertuples(index=False, name=None):
                yield _with_texts(dict(zip(self._types, row, strict=True)), texts)


def _says_more(level: Any, frame: Any, first_row: int | None) -> bool:
    """Whether a level of the index is data. It may only number the rows, or repeat a column."""
    if level.name is None:
        if len(level) == 0 or level.dtype.kind not in "iu":
            return len(level) > 0
        # Sorting and concatenating leave row numbers without gaps. Those of a filtered frame cannot be told from ids.
        is_numbering = level.min() in (0, first_row) and level.max() - level.min() == level.nunique() - 1
        return first_row is not None and not is_numbering
    return level.name not in frame.columns or not level.equals(frame.set_index(level.name).index)


def _values_of(column: Any) -> Any:
    return column.cat.categories if column.dtype.name == "category" else column


def _types_in(values: Any) -> set[type]:
    """The Python types in a column that has no type of its own, or has text."""
    if values.dtype.name == "object":
        return set(map(type, values.dropna()))
    return {str} if values.dtype.type is str else set()


def _with_texts(record: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """A column of text is text, as it is in Arrow."""
    return record | {name: Text(record[name]) for name in names if record[name] is not None}
