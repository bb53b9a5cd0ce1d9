from contextlib import ExitStack

import pytest

from tests.client.conftest import shuffler  # noqa: F401
from tests.client.scripted import reserved_address
from tests.relay.running import Relay, write_config


@pytest.fixture
def start(shuffler, tmp_path):  # noqa: F811
    """Start a relay of the scripted shuffler."""

    def start(*arguments, authority=None, **settings):
        config = write_config(tmp_path, shuffler.settings(**{"store": "store.db", **settings}))
        address = stack.enter_context(reserved_address())
        return stack.enter_context(Relay(config, address, *arguments, authority=authority))

    with ExitStack() as stack:
        yield start
