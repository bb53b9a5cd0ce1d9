import pytest

from tests.services.conftest import rig  # noqa: F401
from tests.standing.life import Life


@pytest.fixture
def life(rig):  # noqa: F811
    return Life(rig)
