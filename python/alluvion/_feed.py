"""Gives the caller's data to the program, whenever that starts the relay. It is read on the caller's own thread."""

import fcntl
import json
import os
import select
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from inspect import Parameter, signature
from io import FileIO
from pathlib import Path
from subprocess import Popen
from typing import Any
from weakref import WeakSet

from ._progress import Progress, log
from ._results import Error
from ._stream import ReaderLeft, Stream
from ._values import read_value

_PIPE_BYTES = 1 << 20

# A process that the caller forks must not keep these open, or the program would wait for their end.
_held: WeakSet[Any] = WeakSet()
os.register_at_fork(after_in_child=lambda: [file.close() for file in _held])


def close_in_forks(*files: object) -> None:
    _held.update(files)


class Feed(ExitStack):
    def __init__(self, data: Any, table: str, has_cursor: bool, seeks_ids: bool) -> None:
        super().__init__()
        self._data, self._table, self._has_cursor, self._was_read = data, table, has_cursor, False
        self._seeks_ids = seeks_ids
        self._own, self.for_program = map(self.enter_context, socket.socketpair())
        close_in_forks(self._own)
        self.failure: Exception | None = None
        """What the data has raised."""

    def source(self) -> dict[str, object]:
        relay = Path(__file__).with_name("_relay.py")
        return {"type": "command", "command": [sys.executable, "-I", "-S", relay, str(self.for_program.fileno())]}

    def serve(self, program: Popen[bytes], progress: Progress) -> None:
        """Returns once the program has ended."""
        self.for_program.close()
        waiter = select.poll()
        waiter.register(self._own, select.POLLIN)
        while program.poll() is None:
            if waiter.poll(100):
                _, descriptors, _, _ = socket.recv_fds(self._own, 1, 2)
                if not descriptors:
                    return
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                # After Ctrl-C they stay open until the program has stopped, so that it does not see a failure instead.
                output = self.enter_context(FileIO(descriptors[0], "w"))
                relay = self.enter_context(socket.socket(fileno=descriptors[1]))
                close_in_forks(output, relay)
                self._answer(output, relay, progress)

    def _answer(self, output: FileIO, relay: socket.socket, progress: Progress) -> None:
        relay.setblocking(True)
        with relay.makefile() as requests:
            if not (request := requests.readline()):
                return
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            with progress.feeding(self._table) as tell:
                Stream(output.fileno(), tell, self._seeks_ids).send(self._open(read_value(*json.loads(request))))
            answer = b"whole\n"
        except ReaderLeft:
            answer = b"\n"
        except Exception as failure:
            self.failure, answer = failure, b"\n"
        output.close()
        with suppress(OSError):
            relay.sendall(answer)

    def _open(self, since: object) -> Any:
        if callable(self._data):
            return self._call(since)
        if self._was_read and isinstance(self._data, Iterator):
            hint = "pass a function that returns the data"
            raise Error("transient", "the load has to start again, but an iterator can be read only once", hint)
        self._was_read = True
        return self._data

    def _call(self, since: object) -> Any:
        """The bookmark is for the parameter `since`, or else for the one that has no default."""
        try:
            parameters = list(signature(self._data).parameters.values())
        except ValueError:
            parameters = []
        wanted = [each for each in parameters if each.name == "since" and self._has_cursor]
        wanted += [each for each in parameters if not _needs_nothing(each)]
        if parameters and not wanted and since is not None:
            log.warning("%s: the function gets no bookmark, since it has no parameter `since`", self._table)
        if not wanted or (since is None and _needs_nothing(wanted[0])):
            return self._data()
        is_named = wanted[0].kind != Parameter.POSITIONAL_ONLY
        return self._data(**{wanted[0].name: since}) if is_named else self._data(since)


def _needs_nothing(parameter: Parameter) -> bool:
    is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return is_variadic or parameter.default is not parameter.empty
