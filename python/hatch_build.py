"""Puts the program and DuckDB's prebuilt library into the wheel."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = ROOT / ".cargo/duckdb"


def compile_program() -> Path:
    # rustup installs there, and only a login shell has that on its path.
    rust = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "bin"
    environment = os.environ | {"PATH": f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{rust}"}
    # pip hides a build's output, so the hour of compiling DuckDB would look like a hang.
    for command in ["scripts/setup", "--prebuilt-only"], ["scripts/alluvion", "--version"]:
        if subprocess.run([ROOT / command[0], *command[1:]], env=environment).returncode:
            sys.exit("Building Alluvion needs Rust, npm and a C compiler. A wheel from scripts/package needs none.")
    return ROOT / "target/release/alluvion"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.work = tempfile.TemporaryDirectory()
        program = Path(self.work.name) / "alluvion"
        shutil.copy(os.environ.get("ALLUVION_WHEEL_PROGRAM") or compile_program(), program)
        subprocess.run(["strip", program], check=True)
        files = [program]
        # Without this, the program has DuckDB inside.
        if (ROOT / ".cargo/duckdb-prebuilt.toml").exists():
            files += [*LIBRARIES.glob("libduckdb.so"), *LIBRARIES.glob("libduckdb.dylib")]
            build_data["force_include"][str(LIBRARIES / "LICENSE")] = "alluvion/bin/LICENSE.duckdb"
            if sys.platform == "linux":
                # The program would also look for libraries in the folder of this build, which others can make anew.
                subprocess.run(["patchelf", "--set-rpath", "$ORIGIN", program], check=True)
        build_data["force_include"] |= {str(file): f"alluvion/bin/{file.name}" for file in files}
        # The wheel asks for a C library that is at least as new as this machine's.
        platform = next((tag for tag in platform_tags() if not tag.startswith("linux_")), next(platform_tags()))
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
