import pytest

from rrproto.accounting.budgets import Budget
from rrproto_cli.local import LocalDeployment
from rrproto_client import Client
from rrproto_client.backend import sealer
from tests.client.newer import Clock
from tests.client.scripted import ScriptedShuffler, reserved_address


@pytest.fixture
def shuffler():
    with reserved_address() as address:
        scripted = ScriptedShuffler(address)
        yield scripted
        scripted.stop()
        scripted.states.cleanup()


@pytest.fixture
def clock(shuffler, monkeypatch):
    shuffler.clock = Clock(monkeypatch)
    return shuffler.clock


@pytest.fixture
def connect(shuffler, monkeypatch):
    """Make clients of the scripted shuffler, and check afterwards that their counts add up."""
    # On a busy machine, a slow look-up would be an outage that the test did not ask for.
    monkeypatch.setattr(sealer, "_LOOK_UP_SECONDS", 60)
    monkeypatch.setattr(sealer, "_ADOPT_SECONDS", 0.1)
    clients = []

    def connect(strict=False, **settings):
        clients.append(Client(shuffler.config(**settings), strict=strict))
        return clients[-1]

    yield connect
    for client in clients:
        client.close(0)
        stats = client.stats()
        assert stats["queued"] == stats["in_outbox"] >= 0


@pytest.fixture(scope="module")
def deployment():
    policy = {"max_local_epsilon": 100}
    with (
        reserved_address() as analyzer,
        reserved_address() as results,
        reserved_address() as shuffler,
        LocalDeployment(
            budget=Budget(100_000, 0.5),
            analyzer={"workers": 1, "listen": analyzer, "results_listen": results},
            shuffler={"min_batch": 2, "listen": shuffler, **policy},
            client={"linger_seconds": 0.05, "close_seconds": 60, **policy},
        ) as running,
    ):
        yield running
