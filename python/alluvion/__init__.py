"""Keeps warehouse tables true to their sources. Each function runs the `alluvion` program of this package."""

from ._api import Data, Place, Source, query, run, sync, verify
from ._keys import TableKeys
from ._results import Error, Event, Job, TableComparison, TableResult, Verification

__all__ = [
    "Data",
    "Error",
    "Event",
    "Job",
    "Place",
    "Source",
    "TableComparison",
    "TableKeys",
    "TableResult",
    "Verification",
    "query",
    "run",
    "sync",
    "verify",
]
