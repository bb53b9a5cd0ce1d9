"""Running this version's services on a copy of what a release stored."""

import json
import shutil
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from rrproto_cli.app import app
from rrproto_cli.local import LocalDeployment
from rrproto_cli.setup.files import editing
from rrproto_client import Client, Device
from rrproto_client.config import ClientConfig

PARTIES = ("analyzer", "shuffler", "client")
# The rounds that a fixture leaves unreleased, and how many contributors each has.
IN_FLIGHT = {("survey", 1): 30, ("survey", 2): 41, ("secure", 0): 30}


class Restored(LocalDeployment):
    def __init__(self, fixture, database_urls=None):
        super().__init__()
        self._fixture = fixture
        self._database_urls = database_urls or {}

    def _set_up(self):
        for party in PARTIES:
            shutil.copytree(self._fixture / party, self.folder / party)
        for role, url in self._database_urls.items():
            with editing(self.folder / role / "config.toml") as config:
                config["database_url"] = url
        self._upgrade()
        self._move("analyzer", self.shuffler_config)
        self._move("shuffler", self.client_config)
        # The stored certificates will expire one day.
        for config in (self.analyzer_config, self.shuffler_config):
            app(["certificate", "renew", "--config", str(config)], standalone_mode=False)

    def _upgrade(self):
        """The steps in CHANGELOG.md."""
        files, without_decoys = [], []
        for stored in sorted(self._fixture.glob("*.toml")):
            files.append(shutil.copy(stored, self.folder / "client"))
            with editing(Path(files[-1])) as task:
                if "decoys" not in task["privacy"]:
                    task["privacy"]["decoys"] = "off"
                    without_decoys.append(task["name"])
        with editing(self.client_config) as config:
            config["tasks"] = files
        app(["db", "upgrade", "--config", str(self.client_config)], standalone_mode=False)
        app(["db", "upgrade", "--config", str(self.analyzer_config)], standalone_mode=False)
        with redirect_stdout(StringIO()) as said:
            app(["db", "upgrade", "--config", str(self.shuffler_config)], standalone_mode=False)
        assert json.dumps(without_decoys) in " ".join(said.getvalue().split())
        with editing(self.shuffler_config) as config:
            config["without_decoys"] = without_decoys


def device_of(deployment):
    config = ClientConfig.load(deployment.client_config)
    return Device(
        analyzer_identities=config.analyzer_identities,
        shuffler_identities=config.shuffler_identities,
        max_local_epsilon=config.max_local_epsilon,
        max_total_epsilon=1_000,
        tasks=config.tasks,
        state=deployment.client_config.with_name("device.db"),
    )


def finish_rounds(deployment):
    """Send the outbox and the device's kept report, and return the unreleased rounds' releases."""
    with Client.from_config(deployment.client_config) as client:
        kept = device_of(deployment).seal("survey", client.invitation("survey", 60), {})
        client.relay("survey", "device", kept)
        assert client.flush(60)
    for name in ("survey", "secure"):
        deployment.close_round(name)
    return [deployment.wait_for_release(name, number) for name, number in IN_FLIGHT]
