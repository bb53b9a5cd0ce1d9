import pytest

from rrproto.accounting.budgets import Budget
from rrproto_cli.local import LocalDeployment, free_address
from rrproto_client import Client
from tests.client.scripted import ScriptedShuffler


@pytest.fixture
def shuffler():
    scripted = ScriptedShuffler()
    yield scripted
    scripted.stop()


@pytest.fixture
def connect(shuffler):
    """Make clients of the scripted shuffler, and check afterwards that their counts add up."""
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
    with LocalDeployment(
        budget=Budget(100_000, 0.5),
        analyzer={"workers": 1, "results_listen": free_address()},
        shuffler={"min_batch": 2, **policy},
        client={"linger_seconds": 0.05, **policy},
    ) as running:
        yield running
