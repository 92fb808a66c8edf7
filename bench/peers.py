"""The other tools, each in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import ROOT

PACKAGES = {
    "sql": ["duckdb==2.0.1"],
    "dlt": ["dlt[duckdb,postgres,sql-database,parquet]==1.31.0", "connectorx==0.4.6", "pandas"],
    "sling": ["sling-linux-amd64==1.4.11"],
    # Its metadata stops at Python 3.9, but it runs on later ones.
    "tap": ["--ignore-requires-python", "pipelinewise-tap-postgres==2.1.0", "setuptools<80"],
    "target": ["pipelinewise-target-postgres==2.1.2", "setuptools<80"],
}
NO_TELEMETRY = {"RUNTIME__DLTHUB_TELEMETRY": "false", "SLING_DISABLE_TELEMETRY": "true"}


def home(peer: str) -> Path:
    return ROOT / "target/tools" / f"bench-{peer}"


def program(peer: str, name: str) -> str:
    return str(home(peer) / "bin" / name)


def runner(peer: str) -> list[str]:
    return [program(peer, "python"), str(ROOT / "bench/runners" / f"with_{peer}.py")]


def sling() -> str:
    binary = max((path for path in home("sling").glob("lib/*/site-packages/sling*/bin/sling*")), key=os.path.getsize)
    binary.chmod(0o755)
    return str(binary)


def install(quick: bool) -> None:
    apt_install("iproute2", shutil.which("ip") is not None)
    apt_install("postgresql", any(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or bool(shutil.which("initdb")))
    for server in [] if quick else sorted(Path("/usr/lib/postgresql").glob("*"))[-1:]:
        apt_install(f"postgresql-{server.name}-wal2json", (server / "lib/wal2json.so").exists())
    for peer in ["sql"] if quick else PACKAGES:
        stamp, wanted = home(peer) / "installed", " ".join(PACKAGES[peer])
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"installing {wanted}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", home(peer)], check=True)
            pip = [program(peer, "pip"), "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, *PACKAGES[peer]], check=True)
            stamp.write_text(wanted)


def apt_install(package: str, is_there: bool) -> None:
    if is_there:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise SystemExit(f"the benchmark needs what Debian calls {package}; please install it")
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(["apt-get", "install", "-y", "-qq", package], check=True, stdout=subprocess.DEVNULL)
