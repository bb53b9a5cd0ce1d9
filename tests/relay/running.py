"""A relay in a process of its own, called as a backend would."""

import os
import subprocess
import sys
from contextlib import suppress

import requests
import tomlkit

from rrproto_client import ClientConfig, upgrade_store
from tests.client.scripted import eventually

RELAY_TOKEN = "planted-relay-token"
SERVE = [sys.executable, "-m", "rrproto_cli", "relay", "serve"]


def write_config(directory, settings):
    """And create its store."""
    config = directory / "config.toml"
    config.write_text(tomlkit.dumps({"role": "client", **settings}))
    upgrade_store(ClientConfig.load(config))
    return config


class Relay:
    """`authority` is the file that vouches for a relay with TLS."""

    def __init__(self, config, address, *arguments, authority=None):
        self.address = address
        self._command = [*SERVE, "--config", config, "--listen", address, *arguments]
        self._log = config.with_name("relay.log")
        self._authority = authority
        self.url = f"{'https' if authority else 'http'}://{address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        def is_up():
            assert self.process.poll() is None, self.log()
            with suppress(requests.ConnectionError):
                return self.call("GET", "/healthz", token=None).ok

        environment = {**os.environ, "RRPROTO_RELAY_TOKEN": RELAY_TOKEN}
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=environment, stderr=log)
        eventually(is_up)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def log(self):
        return self._log.read_text()

    def call(self, method, path, token=RELAY_TOKEN, key=None, headers=(), **options):
        headers = {
            "Authorization": token and f"Bearer {token}",
            "Idempotency-Key": key,
            **dict(headers),
        }
        with requests.Session() as session:
            session.trust_env = False
            verify = self._authority or True
            return session.request(
                method, self.url + path, headers=headers, timeout=60, verify=verify, **options
            )

    def post(self, path, body=None, task="poll", **options):
        return self.call("POST", f"/v1/tasks/{task}/{path}", json=body, **options)

    def report(self, users, answers, **options):
        reports = [{"user_id": user, "answers": answers} for user in users]
        return self.post("reports", {"reports": reports}, **options)

    def metric(self, name):
        """The sum over its labels."""
        lines = self.call("GET", "/metrics").text.splitlines()
        prefixes = tuple(f"rrproto_relay_{name}{end}" for end in " {")
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefixes))
