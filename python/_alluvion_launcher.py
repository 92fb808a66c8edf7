"""The commands `alluvion` and `target-alluvion`. It stands outside the package, which takes longer to import."""

import os
import sys

BINARY = os.path.join(os.path.dirname(__file__), "alluvion", "bin", "alluvion")


def main() -> None:
    """The program knows by its name which command it is."""
    os.execv(BINARY, sys.argv)
