"""Running this version's services on a copy of what a release stored."""

import json
import shutil
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from rrproto_cli.app import app
from rrproto_cli.local import LocalDeployment
from rrproto_cli.setup.files import editing
from rrproto_cli.trial.processes import free_address
from rrproto_client import Client, Device
from rrproto_client.config import ClientConfig

# The rounds that a fixture leaves unreleased, and how many contributors each has.
IN_FLIGHT = {("survey", 1): 30, ("survey", 2): 41, ("secure", 0): 30}
READER = "reader/config.toml"


class Deployment(LocalDeployment):
    def __init__(self, database_urls=None, **settings):
        super().__init__(**settings)
        # By the name of a dump. Without one, a database is its SQLite file.
        self.database_urls = database_urls or {}

    def start_public_side(self):
        """Return its URL. It goes by the name "relay"."""
        address = free_address()
        self._processes.launch("relay", "relay", self.client_config, "--devices-listen", address)
        self._processes.wait_until_serving("relay")
        return f"http://{address}"


class Restored(Deployment):
    def __init__(self, fixture, database_urls=None):
        super().__init__(database_urls)
        self._fixture = fixture

    def _set_up(self):
        shutil.copytree(self._fixture, self.folder, dirs_exist_ok=True)
        for name, config, setting in (
            ("analyzer", self.analyzer_config, "database_url"),
            ("shuffler", self.shuffler_config, "database_url"),
            ("store", self.client_config, "store"),
        ):
            if name in self.database_urls:
                with editing(config) as document:
                    document[setting] = self.database_urls[name]
        if format_of(self._fixture) < 3:
            self._upgrade_to_format_3()
        else:
            for config in (self.analyzer_config, self.shuffler_config, self.client_config):
                run(config, "db", "upgrade")
            self._move_results()
            run(self.shuffler_config, "identity", "activate")  # which the release prepared
        self._move("analyzer", self.shuffler_config)
        self._move("shuffler", self.client_config)
        # The stored certificates will expire one day.
        for config in (self.analyzer_config, self.shuffler_config):
            run(config, "certificate", "renew")

    def _upgrade_to_format_3(self):
        """The steps in CHANGELOG.md."""
        files, without_decoys = sorted(self.folder.glob("*.toml")), []
        for path in files:
            with editing(path) as task:
                if "decoys" not in task["privacy"]:
                    task["privacy"]["decoys"] = "off"
                    without_decoys.append(task["name"])
        with editing(self.client_config) as config:
            config["tasks"] = list(map(str, files))
        run(self.client_config, "db", "upgrade")
        run(self.analyzer_config, "db", "upgrade")
        said = run(self.shuffler_config, "db", "upgrade")
        assert json.dumps(without_decoys) in " ".join(said.split())
        with editing(self.shuffler_config) as config:
            config["without_decoys"] = without_decoys

    def _move_results(self):
        address = free_address()
        with editing(self.analyzer_config) as analyzer, editing(self.folder / READER) as reader:
            analyzer["results_listen"], reader["results_url"] = address, f"https://{address}"


def format_of(fixture):
    return int(fixture.name.removeprefix("v"))


def run(config: Path, *arguments):
    """Return what the command prints."""
    with redirect_stdout(StringIO()) as said:
        status = app([*map(str, arguments), "--config", str(config)], standalone_mode=False)
    assert not status
    return said.getvalue()


def device_of(deployment, state=None):
    config = ClientConfig.load(deployment.client_config)
    return Device(
        analyzer_identities=config.analyzer_identities,
        shuffler_identities=config.shuffler_identities,
        max_local_epsilon=config.max_local_epsilon,
        max_total_epsilon=1_000,
        tasks=[config.folder / path for path in config.tasks],
        state=state or config.folder / "device.db",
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
