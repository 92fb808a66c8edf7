"""Small tables between servers that are far from Alluvion, so that round trips are nearly all of the time."""

from .. import ALLUVION, contents, proxy, wide
from ..measure import measure
from ..trials import Site, Step, Steps, ours

TABLES, ROWS = 40, 20
TITLE = f"{TABLES} tables of {ROWS} rows, Postgres to Postgres, {proxy.ROUND_TRIP * 1000:.0f} ms away"


def all_rows(condition: str) -> str:
    """With each table's number, so that rows in the wrong table would show."""
    tables = (f"select {at} as place, * from t{at} where {condition}" for at in range(TABLES))
    return f"({' union all '.join(tables)}) tables"


class Distant:
    VALUES = f"place, {wide.VALUES}"

    def __init__(self, site: Site) -> None:
        source = contents.empty_database(site.server, "distant")
        tables = (
            f"create table t{at} ({wide.COLUMNS}, primary key (id));"
            f"insert into t{at} {wide.rows(str(at * ROWS + 1), str((at + 1) * ROWS))}"
            for at in range(TABLES)
        )
        site.server.sql(*tables, "analyze", database="distant")
        self.site, self.expected = site, source.digest(self.VALUES, all_rows("true"))
        self.port = site.held.enter_context(proxy.delaying(site.server.port))
        self.title, self.tools = TITLE, [ours(self.alluvion)]

    def alluvion(self) -> Steps:
        place, runs = self.site.destination("Postgres"), Steps()
        command = [ALLUVION, "sync", *(self.site.server.url(name, self.port) for name in ("distant", "warehouse"))]
        for step in Step.FIRST, Step.UNCHANGED:
            runs[step] = measure(command)
            place.expect(self.expected, self.VALUES, all_rows("not _sync_deleted"))
        return runs
