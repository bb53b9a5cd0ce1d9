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


@pytest.mark.parametrize(
    ("values", "message"),
    [("yes,no", "swap them"), ("maybe,no", "swap them"), ("a,b,c", "give --values NO,YES")],
)
def test_a_design_for_yes_and_no_takes_no_then_yes(estimate, values, message):
    outcome = estimate("--design", "forced", "--p-truth", 0.8, "--p-yes", 0.2, "--values", values)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(("no", "yes"), [("nein", "ja"), ("2", "1"), ("1", "0"), ("нет", "да")])
def test_values_name_the_two_answers_in_any_language_or_coding(rrproto, write, no, yes):
    data = write("\n".join(["said", yes, no, yes.upper(), yes]))
    command = "estimate", data, "--column", "said", "--json", "--design", "forced"
    command += "--p-truth", 0.7, "--p-yes", 0.2
    outcome = rrproto(*command, "--values", f"{no},{yes}")
    share = outcome.json["estimates"][1]
    assert (share["value"], share["share"]) == (yes, pytest.approx(0.55 / 0.7))
    assert f"Taking {no} as no and {yes} as yes" in outcome.err
    if yes != "0":
        assert "--values NO,YES" in rrproto(*command).err
