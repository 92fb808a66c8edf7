"""A Singer stream into a target. Both targets take the same config and the same stream, twice."""

import json

from .. import ALLUVION, peers, users
from ..measure import measure
from ..trials import Role, Site, Step, Steps, Tool, ours


class Singer:
    def __init__(self, site: Site, scale: float) -> None:
        self.site, self.stream = site, site.inputs / f"users-{round(200_000 * scale)}.singer"
        self.expected = users.write(round(200_000 * scale), self.stream)
        self.title = "Singer to Postgres"
        self.tools = [ours(self.alluvion), Tool("PipelineWise", Role.SLOW_PEER, self.pipelinewise)]

    def trial(self, *target: str) -> Steps:
        place, config, runs = self.site.destination("Postgres"), self.site.scratch() / "target.json", Steps()
        settings = {"dbname": "warehouse", "default_target_schema": "loaded", "hard_delete": True}
        config.write_text(json.dumps(self.site.server.login() | settings))
        for step in Step.FIRST, Step.UNCHANGED:
            runs[step] = measure(["cat", str(self.stream)], [*target, "--config", str(config)])
            place.expect(self.expected, users.VALUES, "loaded.users")
        return runs

    def alluvion(self) -> Steps:
        return self.trial(ALLUVION, "target")

    def pipelinewise(self) -> Steps:
        return self.trial(peers.program("target-postgres", "target-postgres"))
