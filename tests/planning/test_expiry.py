import pytest

from rrproto.planning.expiry import expiry_warning
from rrproto.protocol.task import Schedule

NOW = 1_000_000


def warning(**changes):
    usual = {"min_batch": 1, "rounds": 7, "period_ms": 100, "grace_ms": 10}
    return expiry_warning(Schedule(**usual | changes), NOW)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"lifetime_ms": 711},
        {"expires_at_ms": NOW + 711},
        {"start_ms": NOW + 500, "lifetime_ms": 711},
        {"start_ms": NOW - 99, "lifetime_ms": 711},
        {"period_ms": None, "lifetime_ms": 50},
    ],
)
def test_enough_time_needs_no_warning(changes):
    assert warning(**changes) is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lifetime_ms": 710}, "last round "),
        ({"lifetime_ms": 700, "grace_ms": 0}, "last round "),
        ({"lifetime_ms": 610}, "last 2 rounds"),
        ({"lifetime_ms": 5}, "last 7 rounds"),
        ({"start_ms": NOW + 1, "expires_at_ms": NOW + 711}, "last round "),
        # Periods that passed before admission hold no round.
        ({"start_ms": NOW - 300, "lifetime_ms": 711}, "last 3 rounds"),
        ({"expires_at_ms": NOW, "period_ms": None}, "expired already"),
        ({"start_ms": NOW - 800, "lifetime_ms": 711}, "expired already"),
    ],
)
def test_it_counts_the_rounds_that_expiry_discards(changes, words):
    assert words in warning(**changes)
