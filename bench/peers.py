"""The other tools, each in a virtual environment of its own."""

import os
import subprocess
from pathlib import Path

from . import ROOT

NO_TELEMETRY = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "SLING_DISABLE_TELEMETRY": "true",
    "INGESTR_DISABLE_TELEMETRY": "true",
}


def home(peer: str) -> Path:
    return ROOT / "target/tools" / peer


def program(peer: str, name: str) -> str:
    return str(home(peer) / "bin" / name)


def runner(peer: str) -> list[str]:
    return [program(f"bench-{peer}", "python"), str(ROOT / "bench/runners" / f"with_{peer}.py")]


def sling() -> str:
    binary = max(home("bench-sling").glob("lib/*/site-packages/sling*/bin/sling*"), key=os.path.getsize)
    binary.chmod(0o755)
    return str(binary)


def install(with_slow: bool) -> None:
    tools = ["ip", "postgres", "mysql", "mariadb", "bench-sql", "bench-extension", "bench-iceberg", "bench-ingestr"]
    tools += ["wheel", "bench-python"]
    if with_slow:
        tools += ["wal2json", "bench-dlt", "bench-sling", "tap-postgres", "tap-mysql", "target-postgres"]
    subprocess.run([ROOT / "scripts/install", *tools], check=True)
