import pytest

from rrproto.protocol.task import Terms
from tests.services.databases import fresh_database
from tests.services.processes import Backend, running_deployment
from tests.services.rig import Rig
from tests.standing.life import Life


@pytest.fixture
def rig(tmp_path):
    with fresh_database("analyzer") as analyzer_url, fresh_database("shuffler") as shuffler_url:
        rig = Rig(tmp_path, analyzer_url, shuffler_url)
        yield rig
        rig.close()


@pytest.fixture
def in_a_crowd(monkeypatch):
    """Take a promise as one that rests on a crowd, although ten people can keep none that does."""
    monkeypatch.setattr(Terms, "needs_no_honesty", False)


@pytest.fixture
def life(rig):
    return Life(rig)


@pytest.fixture(scope="module")
def deployment():
    with running_deployment() as running:
        yield running


@pytest.fixture(scope="module")
def backend(deployment):
    backend = Backend(deployment)
    yield backend
    backend.channel.close()
