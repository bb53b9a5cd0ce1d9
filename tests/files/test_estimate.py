"""`estimate` never pairs a value with another value's chances."""

import pytest


@pytest.fixture
def estimate(rrproto, write):
    answers = write("a,n\nyes,400\nno,600\n")
    return lambda *options: rrproto(
        "estimate", answers, "--column", "a", "--count-column", "n", "--json", *options
    )


@pytest.mark.parametrize("values", ["yes,no", 'yes, "no"', "yes\nno\n"])
def test_a_matrix_s_header_must_have_the_order_of_the_values(estimate, write, values):
    design = "--design", "matrix", "--matrix", write("Yes,No\n0.7,0.3\n0.1,0.9\n", "matrix.csv")
    refused = estimate(*design)
    assert (refused.status, refused.out) == (2, "")
    assert "in the order 'Yes,No'" in refused.err
    yes, _ = estimate(*design, "--values", values).json["estimates"]
    assert (yes["value"], yes["share"]) == ("yes", pytest.approx(0.5))


def test_a_design_for_yes_and_no_takes_no_values(estimate):
    outcome = estimate("--design", "forced", "--p-truth", 0.8, "--p-yes", 0.2, "--values", "yes,no")
    assert (outcome.status, outcome.out) == (2, "")
    assert "--values is for krr and matrix" in outcome.err
