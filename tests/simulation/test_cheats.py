"""A quick run of the schedules with a dishonest service, and the proof that they can fail."""

from collections import Counter

import pytest

from tests.services.databases import POSTGRES_URL
from tests.simulation.cheats.planted import PLANTED
from tests.simulation.cheats.worlds import CheatingAnalyzer, CheatingShuffler, NobodyCheats
from tests.simulation.stage import open_stage

pytestmark = pytest.mark.skipif(bool(POSTGRES_URL), reason="its restores copy SQLite files")

_COVERED = {
    CheatingAnalyzer: {"signed again with no decoys", "refusals by a user: UntrustedTaskError"},
    CheatingShuffler: {"batches refused_given_up", "refusals by a device: UntimelyError"},
    NobodyCheats: {"rounds published", "restarts around a jump"},
}


@pytest.fixture(scope="module")
def stage():
    with open_stage() as opened:
        yield opened


@pytest.mark.parametrize("world", _COVERED)
def test_the_promise_holds(stage, world):
    covered = sum((world.play(stage, seed).covered for seed in range(10)), Counter())
    assert covered.keys() >= {"answers counted", *_COVERED[world]}
    assert any("restored" in event for event in covered)


def test_a_restored_shuffler_is_not_made_to_mix_decoys_and_local_noise_in_a_window(stage):
    assert CheatingAnalyzer.play(stage, 890).covered["refusals by a user: UntrustedTaskError"]


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_missing_mend_is_found(stage, monkeypatch, plant):
    with monkeypatch.context() as patch:
        plant(patch.setattr)
        seed = PLANTED.seed_that_finds(plant, stage)
    assert seed is not None
    _, _, world = PLANTED[plant]
    world.play(stage, seed)  # and with the mend, that seed finds nothing
