"""The workloads by their names, in the order of the report."""

from collections.abc import Callable

from ..trials import Site, Variant, Workload
from .copies import Copy, MySqlCopy
from .distant import Distant
from .lakes import FewChanges, ManyCommits
from .logs import Log, MySqlLog
from .nested import Nested
from .python import FromArrow, FromGenerator
from .singer import Singer

WORKLOADS: dict[str, Callable[[Site, float], Workload]] = {
    "nested-duckdb": lambda site, scale: Nested(site, "DuckDB", scale, Variant.USUAL),
    "nested-duckdb-uuid": lambda site, scale: Nested(site, "DuckDB", scale, Variant.UUID),
    "nested-duckdb-history": lambda site, scale: Nested(site, "DuckDB", scale, Variant.HISTORY),
    "nested-postgres": lambda site, scale: Nested(site, "Postgres", scale, Variant.USUAL),
    "nested-postgres-uuid": lambda site, scale: Nested(site, "Postgres", scale, Variant.UUID),
    "nested-postgres-history": lambda site, scale: Nested(site, "Postgres", scale, Variant.HISTORY),
    "nested-postgres-tenfold": lambda site, scale: Nested(site, "Postgres", scale, Variant.TENFOLD),
    "nested-iceberg": lambda site, scale: Nested(site, "Iceberg", scale, Variant.USUAL),
    "copy-postgres": lambda site, scale: Copy(site, "Postgres", scale, Variant.USUAL),
    "copy-postgres-uuid": lambda site, scale: Copy(site, "Postgres", scale, Variant.UUID),
    "copy-postgres-tenfold": lambda site, scale: Copy(site, "Postgres", scale, Variant.TENFOLD),
    "copy-duckdb": lambda site, scale: Copy(site, "DuckDB", scale, Variant.USUAL),
    "copy-iceberg": lambda site, scale: Copy(site, "Iceberg", scale, Variant.USUAL),
    "iceberg-changes": FewChanges,
    "iceberg-commits": ManyCommits,
    "distant": lambda site, _: Distant(site),
    "log": Log,
    "mysql-copy": MySqlCopy,
    "mysql-log": MySqlLog,
    "singer": Singer,
    "python-generator": FromGenerator,
    "python-arrow": FromArrow,
}

# Each with the workload that its time is compared with.
USUAL = {name: name.rpartition("-")[0] for name in WORKLOADS if name.endswith(("-tenfold", "-history"))}
ONCE = [name for name in WORKLOADS if name.endswith("-tenfold") or name.startswith("iceberg-")]
# Those of MySQL spend most of their time on starting and filling a server.
QUICK = [name for name in WORKLOADS if name not in ONCE and not name.startswith("mysql")]
