"""Measurements that are too slow, or too dependent on the machine, for the tests."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ALLUVION = os.environ.get("ALLUVION") or str(ROOT / "target/release/alluvion")
