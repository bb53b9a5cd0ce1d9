"""No number is silently a thousand times too large or too small."""

import pytest

from tests.files.test_reading import hours, only_block, refusal, smokes


def column(write, heading, cells, delimiter=","):
    rows = [f"smokes{delimiter}{heading}", *(f'yes{delimiter}"{cell}"' for cell in cells)]
    return write("\n".join(rows))


@pytest.mark.parametrize(
    ("cells", "counts"),
    [
        (["1.250E+03", "750"], [1250, 750]),
        (["1,250E+03", "7,500e2"], [1250, 750]),
        (["750.000", "1250.000"], [750, 1250]),
        (["750,000", "1250,000"], [750, 1250]),
        (["2.000", "1.250"], [2000, 1250]),
    ],
)
def test_a_count_is_read_as_its_column_spells_it(write, cells, counts):
    block = only_block(column(write, "n", cells), [smokes()], count_column="n")
    assert block.counts.tolist() == counts


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["750.000", "250.000"], "can mean 750 or 750000"), (["1.125", "2.0"], "is not a count")],
)
def test_a_count_that_may_be_a_fraction_is_refused(write, cells, message):
    assert message in refusal(column(write, "n", cells), [smokes()], count_column="n")


def test_an_exponent_has_one_reading(write):
    path = column(write, "hours_a_week", ["1,250E+01", "2,125E-01"])
    assert only_block(path, [hours()]).answers["hours"].tolist() == [12.5, 0.2125]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(("usual", "slip"), [("1.125", "2,5"), ("1,125", "2.5")])
@pytest.mark.parametrize("at", [0, 3])
def test_one_cell_does_not_multiply_the_others(write, delimiter, usual, slip, at):
    cells = [usual] * 3
    cells.insert(at, slip)
    message = refusal(column(write, "hours_a_week", cells, delimiter), [hours()])
    assert f"'{usual}' can mean 1.125 or 1125, since '{slip}' in row {at + 2}" in message


def test_a_few_thousands_among_a_country_s_fractions_are_read(write):
    path = column(write, "hours_a_week", ["1.200", "2,5", "3,75"], ";")
    assert only_block(path, [hours()]).answers["hours"].tolist() == [1200, 2.5, 3.75]
