"""Who may call the relay, and the manual's examples against the real services."""

import os
import shutil
import subprocess

import pytest
import requests

from rrproto.accounting.budgets import Budget
from rrproto_cli.local import LocalDeployment
from tests.client.scripted import RED, eventually, reserved_address
from tests.client.services import counts, received, release
from tests.deploy.manual import run_shell, shell_blocks
from tests.relay.running import RELAY_TOKEN, SERVE, Relay, write_config

POLL = """
name = "poll"
question = [{ name = "happy", type = "boolean" }]
privacy = { epsilon = 19, delta = 1e-6, max_local_epsilon = 19 }
collection = { min_batch = 2 }
"""
BACKEND = """
const users = (first) => Array.from({ length: 100 }, (_, index) => first + index);
await Promise.all([0, 100, 200, 300].map((first) =>
  report("poll", users(first).map((id) => ({ user_id: id, answers: { happy: id % 4 === 0 } })))));
"""


@pytest.fixture
def pair(shuffler, tmp_path):
    (tmp_path / "chain.pem").write_bytes(shuffler.certificate)
    (tmp_path / "key.pem").write_bytes(shuffler.key)
    return ["--certificate", tmp_path / "chain.pem", "--key", tmp_path / "key.pem"]


@pytest.fixture
def deployment(tmp_path):
    policy = {"max_local_epsilon": 20}
    with LocalDeployment(
        budget=Budget(100, 0.5), shuffler={"min_batch": 2, **policy}, client=policy
    ) as services:
        (tmp_path / "poll.toml").write_text(POLL)
        services.add_task(tmp_path / "poll.toml")
        yield services


@pytest.mark.parametrize(
    ("token", "host", "files", "cause"),
    [
        ("", "127.0.0.1", 0, "RRPROTO_RELAY_TOKEN"),
        (RELAY_TOKEN, "0.0.0.0", 0, "needs TLS"),
        ("short", "0.0.0.0", 4, "could guess"),
        (RELAY_TOKEN, "127.0.0.1", 2, "give both"),
    ],
)
def test_an_unsafe_relay_does_not_start(shuffler, pair, tmp_path, token, host, files, cause):
    write_config(tmp_path, shuffler.settings(relay_token=token))
    command = [*SERVE, "--config", "config.toml", "--listen", f"{host}:7404", *pair[:files]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert cause in result.stderr


def test_with_a_certificate_only_the_metrics_port_is_plain(shuffler, start, pair, tmp_path):
    shuffler.serve()
    (tmp_path / "authority.pem").write_text(shuffler.authority)
    with reserved_address() as metrics:
        relay = start(*pair, "--metrics-listen", metrics, authority=tmp_path / "authority.pem")
        assert relay.report([1], RED).status_code == 202
        with pytest.raises(requests.ConnectionError):
            Relay(tmp_path / "config.toml", relay.address).report([2], RED)
        plain = Relay(tmp_path / "config.toml", metrics)
        assert "rrproto_relay_accepted_total 1.0" in plain.call("GET", "/metrics", token=None).text
        assert plain.report([3], RED).status_code == 404


def test_the_manuals_first_request_is_counted(deployment, tmp_path):
    (script,) = shell_blocks("relay.md", "Start it")
    with reserved_address() as address:
        script = script.replace(
            "deployment/client/config.toml", f"{deployment.client_config} --listen {address}"
        )
        assert '{"accepted": 1}' in run_shell(script.replace("127.0.0.1:7404", address), tmp_path)
    assert received(deployment, "poll") == 1


@pytest.mark.skipif(not (shutil.which("node") or os.environ.get("CI")), reason="it needs Node")
def test_the_manuals_node_backend_counts_everyone_once_through_an_outage(deployment):
    (function,) = shell_blocks("relay.md", "From a backend", "js")
    with reserved_address() as address, Relay(deployment.client_config, address) as relay:
        deployment.stop("shuffler")
        program = f'const RELAY = "{relay.url}";\n{function}{BACKEND}'
        backend = subprocess.Popen(
            ["node", "--input-type=module", "--eval", program],
            env={**os.environ, "RRPROTO_RELAY_TOKEN": RELAY_TOKEN},
        )
        eventually(lambda: 'status="503"' in relay.call("GET", "/metrics").text)
        relay.restart()
        deployment.start("shuffler")
        assert backend.wait(120) == 0
    published = release(deployment, "poll")
    assert published["reports"] == 400
    # One lie in these reports has a chance of 2 in a million, and two have none to speak of.
    assert counts(published)[:2] == pytest.approx([300, 100], abs=1)
