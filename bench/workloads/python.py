"""Data from Python, through the installed wheel: nested orders from a generator, and a large Arrow table."""

import subprocess

from .. import ALLUVION, ROOT, orders, peers
from ..contents import Place, cents, micros
from ..measure import Run, measure
from ..orders import Edition
from ..trials import Role, Site, Step, Steps, Tool, Variant, ours
from .nested import Nested

FLAT_ROWS = """
select n as id, (n * 6151 % 100000)::int as owner, (n * 92821 % 10000000 * 0.01)::decimal(12, 2) as balance,
  cos(n) * 1000 as weight, n % 4 = 0 as enabled, 'label ' || left(md5(n::text), 11) as label,
  case when n % 10 <> 5 then 'kind ' || n % 9 end as kind, date '1975-01-01' + (n % 17000)::int as opened,
  to_timestamp(1735689600 + n * 5) as touched
from range(1, {} + 1) numbers(n)"""
FLAT_VALUES = f"id, owner, {cents('balance')}, weight, enabled, label, kind, opened, {micros('touched')}"


def install_wheel(site: Site) -> None:
    wheel = subprocess.check_output([ROOT / "scripts/wheel", ALLUVION, site.scratch()], text=True).strip()
    pip = [peers.program("bench-python", "pip"), "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-index", "--force-reinstall", wheel], check=True)


class FromGenerator(Nested):
    def __init__(self, site: Site, scale: float) -> None:
        super().__init__(site, "DuckDB", scale, Variant.USUAL)
        install_wheel(site)
        self.title = "a Python generator to DuckDB"
        self.tools = [ours(self.alluvion), Tool("dlt", Role.SLOW_PEER, self.dlt)]

    def alluvion(self) -> Steps:
        def load(place: Place, edition: Edition) -> Run:
            run = measure([*peers.runner("python"), "generator", str(edition.path), place.address, "orders"])
            orders.expect_of_alluvion(place, edition, has_history=False)
            return run

        return self.trial(load)


class FromArrow:
    title = "an Arrow table to DuckDB"

    def __init__(self, site: Site, scale: float) -> None:
        install_wheel(site)
        self.site, self.path = site, site.folder / "flat.parquet"
        source, rows = Place(str(site.folder / "flat.duckdb")), FLAT_ROWS.format(round(5_000_000 * scale))
        make = f"set enable_progress_bar = false; create or replace table flat as {rows}; copy flat to '{self.path}'"
        program = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2])"
        subprocess.run([peers.program("bench-sql", "python"), "-c", program, source.address, make], check=True)
        self.expected = source.digest(FLAT_VALUES, "flat")
        from_file = Tool("Alluvion from Parquet", Role.BASELINE, lambda: self.load("path"))
        self.tools = [ours(lambda: self.load("table")), from_file]

    def load(self, form: str) -> Steps:
        """Only the call is timed, since the table is to be in memory before it."""
        place, seconds = self.site.destination("DuckDB"), self.site.scratch() / "seconds"
        measure([*peers.runner("python"), form, str(self.path), place.address, "flat"], output=str(seconds))
        place.expect(self.expected, FLAT_VALUES, "flat")
        return {Step.FIRST: Run(float(seconds.read_text()), 0)}
