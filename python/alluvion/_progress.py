"""Passes the program's log on to `logging`, and shows its progress as one line, in a terminal or in a notebook."""

import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import RLock

from ._results import Document, Event

log = logging.getLogger("alluvion")


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _in_terminal(text: str) -> None:
    # A load must not fail for its progress.
    with suppress(OSError, ValueError):
        print(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)


def _display() -> Callable[[str], None] | None:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        # The place is taken on the caller's thread, which knows its cell.
        place = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
        return lambda text: place.update({"text/plain": text}, raw=True)
    is_terminal = getattr(sys.stderr, "isatty", None)
    return _in_terminal if is_terminal and is_terminal() else None


class Progress:
    def __init__(self, is_wanted: bool) -> None:
        self._display = _display() if is_wanted else None
        self._lock, self._shown, self._is_feeding = RLock(), "", False

    def show(self, text: str) -> None:
        """An empty text takes the line away."""
        with self._lock:
            if self._display and text != self._shown:
                self._shown = text
                self._display(text)

    @contextmanager
    def feeding(self, table: str) -> Iterator[Callable[[int], None]]:
        """While the caller's data is read, its rows are counted here, and the program waits for nothing else."""
        self._is_feeding = True
        try:
            yield lambda rows: self.show(f"{table}: reading, {_rows(rows)}")
        finally:
            self._is_feeding = False

    def take(self, entry: Document) -> None:
        """Takes a line of the program's log."""
        if entry.get("event") != "progress":
            level = logging.INFO if self._is_feeding else logging.getLevelName(entry["level"].upper())
            self.say(level if isinstance(level, int) else logging.DEBUG, entry["message"], entry.get("hint"))
        elif not self._is_feeding:
            rows = f", {_rows(entry['rows'])}" if entry["rows"] else ""
            share = f", {entry['done'] / entry['total']:.0%}" if entry.get("total") else ""
            self.show(f"{entry['table']}: {entry['message']}{rows}{share}")

    def warn_of(self, event: Event) -> None:
        self.say(logging.WARNING, f"{event.schema}.{event.table}: {event.message}" if event.table else event.message)

    def say(self, level: int, message: str, hint: str | None = None) -> None:
        if log.isEnabledFor(level):
            with self._lock:
                self.show("")
                log.log(level, "%s", f"{message}; {hint}" if hint else message)
