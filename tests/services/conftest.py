import pytest

from tests.services.databases import fresh_database
from tests.services.processes import Backend, running_deployment
from tests.services.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with fresh_database("analyzer") as analyzer_url, fresh_database("shuffler") as shuffler_url:
        rig = Rig(tmp_path, analyzer_url, shuffler_url)
        yield rig
        rig.close()


@pytest.fixture(scope="module")
def deployment():
    with running_deployment() as running:
        yield running


@pytest.fixture(scope="module")
def backend(deployment):
    backend = Backend(deployment)
    yield backend
    backend.channel.close()
