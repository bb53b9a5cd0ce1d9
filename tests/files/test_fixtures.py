"""The fixtures that an application's own tests get."""

import pytest

from rrproto_cli.local import LocalDeployment
from tests.planning.tasks import BOOLEAN, write_task


@pytest.fixture
def rrproto_deployment():
    """The plugin's own would run for the rest of the suite."""
    with LocalDeployment() as running:
        yield running


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RRPROTO_TASKS", '["task.toml"]')
    return write_task(tmp_path, BOOLEAN + "\npermanent_epsilon = 2", collection="min_batch = 1")


def test_the_local_client_pins_what_the_environment_lists(
    rrproto_deployment, pinned, rrproto_local_client
):
    rrproto_deployment.add_task(pinned)
    rrproto_local_client.report("test", 1, {"q0": True})
    assert rrproto_local_client.flush()
