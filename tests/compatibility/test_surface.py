"""All that a release made public is still there, and asks no more of its callers."""

import json
from pathlib import Path

import numpy as np
import pytest

from rrproto.mechanisms import WindowResponse, frequency_mechanism
from rrproto.planning import plan_task, read_task_file
from tests.compatibility.surface import DEMAND, arguments, surface

RELEASES = sorted(Path(__file__).parent.glob("v*.json"))
FIGURES = ("estimate", "stderr", "low", "high")
# Breaks that make a default safer. CHANGELOG.md has the upgrade step for each.
ANNOUNCED = {
    "rrproto_client.Device needs state",
    "rrproto_client.Device needs tasks",
    "rrproto_client.Device lost permanent_pins=",
    "rrproto relay serve lost $RRPROTO_METRICS_LISTEN",
    "rrproto relay serve lost --metrics-listen=",
}


def breaks(released, current):
    found = [f"{subject} is gone" for subject in released if subject not in current]
    for subject in released.keys() & current.keys():
        then, now = set(released[subject]), set(current[subject])
        found += [f"{subject} lost {fact}" for fact in then - now if not fact.startswith(DEMAND)]
        found += [f"{subject} {fact}" for fact in now - then if fact.startswith(DEMAND)]
    return sorted(found)


def test_every_release_is_still_served():
    assert RELEASES
    current = surface()
    for release in RELEASES:
        found = sorted({*breaks(json.loads(release.read_text()), current)} - ANNOUNCED)
        assert not found, "\n".join([f"Since {release.stem}:", *found])


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda a, b=0, c=0, *, d=0: 0, False),
        (lambda a=0, b=0, *, c=0: 0, False),
        (lambda a, b=0: 0, True),
        (lambda a, b, *, c=0: 0, True),
        (lambda a, *, b=0, c=0: 0, True),
        (lambda a, /, b=0, *, c=0: 0, True),
        (lambda a, c=0, b=0: 0, True),
        (lambda a, b=0, *, c=0, d: 0, True),
    ],
)
def test_only_a_change_that_breaks_a_call_is_a_break(later, broken):
    released = {"f": arguments(lambda a, b=0, *, c=0: 0)}
    assert bool(breaks(released, {"f": arguments(later)})) == broken
    assert breaks(released, {}) == ["f is gone"]


@pytest.mark.parametrize("name", ["krr", "subset", "hashing", "oue", "sue"])
def test_a_returned_mechanism_has_its_documented_members(name):
    mechanism = frequency_mechanism(16, 1.0, name)
    reports = mechanism.randomize(inputs=np.arange(16))
    assert (mechanism.name, reports.shape) == (name, (16, mechanism.width))
    assert mechanism.describe().local_epsilon == pytest.approx(mechanism.local_epsilon)
    tally = mechanism.tally(reports=reports)
    assert tally.each()._fields == FIGURES
    assert tally.adjusted.sum() == pytest.approx(1)


def test_a_mean_has_its_documented_members():
    mechanism = WindowResponse.for_epsilon(1.0)
    assert mechanism.mean(mechanism.randomize(np.zeros(16)))._fields == FIGURES


def test_terms_have_their_documented_members(tmp_path):
    (path := tmp_path / "poll.toml").write_text(
        'name = "poll"\nquestion = [{name = "happy", type = "boolean"}]\n'
        "privacy = {epsilon = 1.0, delta = 1e-6}\ncollection = {min_batch = 100}\n"
    )
    terms = plan_task(read_task_file(path))
    assert (terms.name, terms.promise.epsilon, terms.promise.delta) == ("poll", 1.0, 1e-6)
    assert (terms.schedule.min_batch, terms.schedule.rounds) == (100, 1)
