"""A batch of changes to the wide table, read from a database's log."""

from collections.abc import Callable

from .. import ALLUVION, postgres, servers, wide, wide_mysql
from ..contents import Place
from ..measure import Run, measure
from ..pipelinewise import Pipeline
from ..trials import Role, Site, Step, Steps, Tool, ours


class Log:
    SOURCE = "changing"

    def __init__(self, site: Site, scale: float) -> None:
        self.site, self.changes, self.title = site, round(100_000 * scale), "Postgres log to Postgres"
        self.tools = [
            ours(self.alluvion),
            Tool("pg_recvlogical", Role.BASELINE, self.decode),
            Tool("PipelineWise", Role.SLOW_PEER, self.pipelinewise),
        ]
        # Its slot would keep the log of all later workloads.
        site.held.callback(site.server.sql, f"drop database if exists {self.SOURCE}")

    def trial(self, set_up: Callable[[Place, Place], Callable[[], Run]], rows: str | None) -> Steps:
        """`set_up` makes the first copy, and gives the run that catches up."""
        server, count = self.site.server, self.changes // 2
        source, place = wide.create(server, self.SOURCE, count), self.site.destination("Postgres")
        catch_up = set_up(source, place)
        wide.change(server, self.SOURCE, count, self.changes)
        run = catch_up()
        if rows:
            place.expect(wide.digest(source), wide.VALUES, rows)
        return {Step.CHANGES: run}

    def alluvion(self) -> Steps:
        def set_up(source: Place, place: Place) -> Callable[[], Run]:
            command = [ALLUVION, "sync", source.address, place.address, "--extract=log"]
            measure(command)
            return lambda: measure(command)

        runs = self.trial(set_up, "wide where not _sync_deleted")
        flagged = self.site.server.sql("select count(*) from wide where _sync_deleted", database="warehouse")
        if int(flagged) != self.changes // 10:
            raise SystemExit(f"{flagged} rows are flagged as deleted, not {self.changes // 10}")
        return runs

    def pipelinewise(self) -> Steps:
        def set_up(_source: Place, _place: Place) -> Callable[[], Run]:
            server, settings = self.site.server, {"dbname": self.SOURCE, "logical_poll_total_seconds": 1}
            pipeline = Pipeline("tap-postgres", server.login() | settings, server, self.site.scratch())
            slot = f"select pg_create_logical_replication_slot('pipelinewise_{self.SOURCE}', 'wal2json')"
            server.sql(slot, database=self.SOURCE)
            pipeline.run()
            return pipeline.run

        # The target stores a time with a zone as one without, in UTC.
        return self.trial(set_up, "peer.wide")

    def decode(self) -> Steps:
        """Only decodes the log."""
        server = self.site.server

        def set_up(source: Place, _place: Place) -> Callable[[], Run]:
            slot = "select pg_create_logical_replication_slot('decoded', 'pgoutput')"
            server.sql("create publication decoded for table wide", slot, database=self.SOURCE)
            command = [
                postgres.program("pg_recvlogical"),
                "-d",
                source.address,
                "--slot=decoded",
                "--start",
                "--file=-",
            ]
            command += ["--option=proto_version=1", "--option=publication_names=decoded", "--fsync-interval=0"]
            return lambda: measure([*command, f"--endpos={server.sql('select pg_current_wal_lsn()')}"])

        runs = self.trial(set_up, None)
        decoded = server.sql("select total_txns from pg_stat_replication_slots where slot_name = 'decoded'")
        if int(decoded) < self.changes // wide.CHANGES_A_TRANSACTION:
            raise SystemExit(f"the baseline decoded only {decoded} transactions")
        return runs


class MySqlLog:
    """On MariaDB, since PipelineWise's tap cannot ask MySQL 8.4 for its position."""

    def __init__(self, site: Site, scale: float) -> None:
        self.site, self.source = site, site.held.enter_context(servers.running(servers.MariaDb))
        self.changes, self.title = round(100_000 * scale), "MariaDB log to Postgres"
        self.tools = [ours(self.alluvion), Tool("PipelineWise", Role.SLOW_PEER, self.pipelinewise)]

    def trial(self, set_up: Callable[[Place], Callable[[], Run]], rows: str) -> Steps:
        """`set_up` gives the run, which first copies and then catches up."""
        wide_mysql.create(self.source, self.changes // 2)
        place = self.site.destination("Postgres")
        sync = set_up(place)
        sync()
        wide_mysql.change(self.source, self.changes // 2, self.changes)
        run = sync()
        place.expect(wide_mysql.digest(self.source), wide.VALUES, rows)
        return {Step.CHANGES: run}

    def alluvion(self) -> Steps:
        command = [ALLUVION, "sync", "--extract=log", self.source.url()]
        return self.trial(lambda place: lambda: measure([*command, place.address]), "wide where not _sync_deleted")

    def pipelinewise(self) -> Steps:
        login = {"host": "127.0.0.1", "port": self.source.port, "user": "app", "password": "unused"}
        config = login | {"engine": "mariadb", "filter_dbs": servers.DATABASE, "server_id": 9}
        return self.trial(
            lambda _: Pipeline("tap-mysql", config, self.site.server, self.site.scratch()).run, "peer.wide"
        )
