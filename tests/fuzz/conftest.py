import pytest

from rrproto.accounting.budgets import Budget
from tests.services import rig as rigs
from tests.services.databases import fresh_database


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """One for all of a module's examples, with a policy and a budget that refuse little."""
    with (
        fresh_database("analyzer") as analyzer_url,
        fresh_database("shuffler") as shuffler_url,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(rigs, "LARGE_BUDGET", Budget(1e30, 0.999))
        rig = rigs.Rig(tmp_path_factory.mktemp("rig"), analyzer_url, shuffler_url)
        rig.set_policy(min_batch=1, allow_secure_aggregation=True)
        yield rig
        rig.close()
