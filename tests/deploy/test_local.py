"""The local deployment leaves nothing behind, and nothing outside can redirect it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from rrproto.config import split_address
from rrproto.errors import RRProtoError
from rrproto_analyzer.schema import contact
from rrproto_cli import local
from rrproto_cli.local import LocalDeployment
from rrproto_client.config import ClientConfig
from tests.deploy.processes import HEAR_CTRL_C, processes_using
from tests.services.processes import eventually

OWNER = """
import sys
from rrproto_cli.local import LocalDeployment

with LocalDeployment(analyzer={"workers": 1}):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder for temporary files, which also marks every process started from here."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_outlives_the_owner(temporary, ending):
    with subprocess.Popen(
        [sys.executable, "-c", HEAR_CTRL_C + OWNER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,
    ) as owner:
        assert owner.stdout.readline()
        assert len(processes_using(temporary)) >= 4 and list(temporary.iterdir())
        os.killpg(owner.pid, ending)
        owner.stdin.close()  # a signal that comes just before a read does not interrupt it
        assert owner.wait() == -ending
    eventually(lambda: not processes_using(temporary))
    assert not list(temporary.iterdir())


def test_it_survives_a_lost_port_and_ignores_the_environment(temporary, monkeypatch):
    monkeypatch.setenv("RRPROTO_DATABASE_URL", f"sqlite:///{temporary}/real.db")
    monkeypatch.setenv("rrproto_shuffler_address", "127.0.0.1:1")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken, free_address = [f"127.0.0.1:{squatter.getsockname()[1]}"], local.free_address
        monkeypatch.setattr(local, "free_address", lambda: taken.pop() if taken else free_address())
        with LocalDeployment(analyzer={"workers": 1}) as deployment:
            assert "in use" in deployment.log("analyzer")
            client = ClientConfig.load(deployment.client_config)
            assert client.shuffler_address == deployment.address("shuffler")
            eventually(lambda: deployment.analyzer_db.row(contact.select()))
    assert os.environ["rrproto_shuffler_address"] == "127.0.0.1:1"  # noqa: SIM112
    assert not list(temporary.iterdir())


def test_a_failed_start_shows_the_service_s_own_message(temporary):
    with (
        pytest.raises(RRProtoError, match=r"analyzer did not start: cannot read .*absent\.key"),
        LocalDeployment(analyzer={"tls_key": "absent.key"}),
    ):
        pass
    assert not list(temporary.iterdir()) and not processes_using(temporary)


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux chooses ports")
def test_a_free_address_is_given_out_once_and_can_be_served_on():
    # Among this many ports chosen at random, some would repeat.
    addresses = [local.free_address() for _ in range(400)]
    assert len(set(addresses)) == len(addresses)
    socket.create_server(split_address(addresses[-1])).close()
