"""A throwaway Postgres server on the loopback, with the default settings apart from logical decoding."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def program(name: str) -> str:
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = str(installed[-1]) if installed else shutil.which(name)
    if found is None:
        raise SystemExit(f"Postgres's {name} is not installed; scripts/test installs it on Debian")
    return found


def psql(url: str, *statements: str) -> list[str]:
    """A command that runs the statements in one transaction."""
    command = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "--single-transaction", url]
    return command + [part for statement in statements for part in ("-c", statement)]


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port: int = probe.getsockname()[1]

    def control(self, name: str, *arguments: str) -> None:
        # Postgres refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        command = [program(name), "-D", str(self.folder / "data"), *arguments]
        subprocess.run(command, check=True, user=user, cwd=self.folder, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        settings = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c wal_level=logical"
        self.control("pg_ctl", "start", "-w", "-l", str(self.folder / "log"), "-o", settings)

    def stop(self, mode: str) -> None:
        self.control("pg_ctl", "stop", "-w", "-m", mode)

    def crash(self) -> None:
        self.stop("immediate")
        self.start()

    def url(self, database: str = "postgres", proxy_port: int | None = None) -> str:
        # The server trusts everybody, but dlt insists on a password.
        return f"postgresql://postgres:unused@127.0.0.1:{proxy_port or self.port}/{database}"

    def login(self) -> dict[str, object]:
        """As a Singer config has it."""
        return {"host": "127.0.0.1", "port": self.port, "user": "postgres", "password": "unused"}

    def sql(self, *statements: str, database: str = "postgres") -> str:
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", self.url(database)]
        command += [
            part for statement in ["set client_min_messages = warning", *statements] for part in ("-c", statement)
        ]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="alluvion-postgres-") as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        running = Server(Path(folder))
        running.control("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        running.start()
        try:
            yield running
        finally:
            running.stop("immediate")
