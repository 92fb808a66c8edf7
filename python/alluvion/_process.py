"""One run of the program. Its arguments go in a file without a name, since other users can see a command line."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from threading import Thread
from typing import IO

from _alluvion_launcher import BINARY

from ._feed import Feed, close_in_forks
from ._progress import Progress
from ._results import Document, Error, Event, Job

# The kinds of a job's events that the command line prints as warnings.
_WARNINGS = {"warning", "values_adjusted", "field_ignored"}


def spell(setting: object) -> object:
    """A setting in a form that JSON has."""
    match setting:
        case os.PathLike():
            return os.fspath(setting)
        case date():
            return setting.isoformat()
        case timedelta():
            return f"{round(setting.total_seconds())}s"
        case Decimal():
            return str(setting)
        case Mapping():
            return dict(setting)
        case Set():
            return sorted(setting)
        case Iterable() if not isinstance(setting, bytes):
            return list(setting)
    raise Error("config", f"a setting cannot be of the type {type(setting).__name__}", "give text, a number or a list")


class Call:
    def __init__(self, arguments: list[str], shows_progress: bool, feed: Feed | None = None) -> None:
        self._arguments, self._feed = ["--log-format=json", *arguments], feed
        self._progress = Progress(shows_progress)
        self._errors: list[Document] = []
        self._last_words = ""

    def document(self) -> Document:
        """For a command with `--json`."""
        code, output = self._run()
        try:
            document: Document = json.loads(output)
        except ValueError:
            raise self._failure(code, self._errors, []) from None
        jobs = Job._all_in(document)
        events = [event for job in jobs for event in job.events if event.kind in _WARNINGS]
        for event in dict.fromkeys([*events, *map(Event._read, document.get("warnings", []))]):
            self._progress.warn_of(event)
        if document["errors"]:
            raise self._failure(code, document["errors"], jobs)
        return document

    def output(self) -> bytes:
        code, output = self._run()
        if code != 0:
            raise self._failure(code, self._errors, [])
        return output

    def _failure(self, code: int, entries: list[Document], jobs: list[Job]) -> Error:
        errors = [Error(entry["class"], entry["message"], entry.get("hint")) for entry in entries]
        if not errors:
            how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
            return Error("system", f"the alluvion program {how}{self._last_words}", "run it again to continue")
        return Error(errors[0].class_, errors[0].message, errors[0].hint, errors[1:], jobs)

    def _run(self) -> tuple[int, bytes]:
        pipe, outputs = subprocess.PIPE, list[bytes]()
        with tempfile.TemporaryFile() as arguments:
            arguments.write(json.dumps(self._arguments).encode())
            arguments.flush()
            shared = [arguments.fileno(), *([self._feed.for_program.fileno()] if self._feed else [])]
            command = [BINARY, "call", f"/dev/fd/{arguments.fileno()}"]
            program = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=shared)
        stdin, stdout, stderr = program.stdin, program.stdout, program.stderr
        assert stdin and stdout and stderr
        close_in_forks(stdin)
        readers = [
            Thread(target=lambda: outputs.append(stdout.read()), daemon=True),
            Thread(target=self._read_log, args=[stderr], daemon=True),
        ]
        try:
            for reader in readers:
                reader.start()
            if self._feed:
                self._feed.serve(program, self._progress)
            program.wait()
        finally:
            self._end(program, stdin)
            for reader in filter(Thread.is_alive, readers):
                reader.join()
            stdout.close()
            stderr.close()
            self._progress.show("")
        if self._feed and self._feed.failure:
            raise self._feed.failure
        return program.returncode, outputs[0]

    @staticmethod
    def _end(program: subprocess.Popen[bytes], stdin: IO[bytes]) -> None:
        """A program that still runs is asked to stop. A second Ctrl-C kills it, which loses nothing either."""
        try:
            with suppress(BrokenPipeError), stdin:
                stdin.write(b".")
            program.wait()
        finally:
            program.kill()
            program.wait()

    def _read_log(self, log: IO[bytes]) -> None:
        for line in log:
            try:
                entry = json.loads(line)
                is_error = entry["level"] == "error" and "class" in entry
            except (ValueError, TypeError, KeyError):
                # The system's own words, as when a library is missing.
                self._last_words = f": {line.decode(errors='replace').strip()}"
                continue
            if is_error:
                self._errors.append(entry)
            # A run that follows a log goes on after a failure, which would otherwise be told only at its end.
            if not is_error or "--follow" in self._arguments:
                self._progress.take(entry)
