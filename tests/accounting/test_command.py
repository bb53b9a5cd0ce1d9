import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rrproto.rounding import round_up
from tests.files.commands import rrproto

__all__ = ["rrproto"]

KRR = "--mechanism krr --domain-size 10 --local-epsilon 4 --clients 100000 --delta 1e-6"


@pytest.fixture
def epsilon(rrproto):
    return lambda arguments: rrproto("epsilon", *arguments.split())


def test_json(epsilon):
    assert epsilon(f"{KRR} --rounds 7 --json").json == {
        "epsilon": pytest.approx(0.3108, abs=1e-4),
        "delta": 1e-6,
        "epsilon_against_shuffler": pytest.approx(0.3108, abs=1e-4),
        "local_epsilon": 4,
        "method": "blanket, composed",
    }


def test_a_sample_hides_less_from_the_shuffler(epsilon):
    found = epsilon(f"{KRR} --sample-rate 0.1 --json").json
    assert found["epsilon_against_shuffler"] > 5 * found["epsilon"]
    assert "Against the shuffler" in epsilon(f"{KRR} --sample-rate 0.1").out


def test_text_rounds_up_and_shows_delta_and_the_local_epsilon(epsilon):
    text = epsilon(KRR).out
    assert "Epsilon 0.11 at delta 1e-06" in text
    assert "local epsilon of 4" in text


def test_it_says_when_shuffling_gains_nothing(epsilon):
    text = epsilon(f"{KRR} --local-epsilon 710").out
    assert "gains nothing here: this is the local epsilon of 710" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{KRR} --local-epsilon nan", "finite number above 0"),
        (f"{KRR} --mechanism rappor", "one of krr, oue"),
        (KRR.replace("--domain-size 10", ""), "needs a domain size"),
    ],
)
def test_bad_input(epsilon, arguments, cause):
    result = epsilon(f"{arguments} --json")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


@pytest.mark.parametrize(
    ("value", "text"),
    [(1.0, "1"), (0.1, "0.1"), (6.8601, "6.87"), (0.9991, "1"), (2126, "2130"), (0.0, "0")],
)
def test_round_up(value, text):
    assert round_up(value) == text


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(1e-300, 1e300))
def test_round_up_is_never_below_and_close(value):
    assert value <= float(round_up(value)) <= value * 1.0101
