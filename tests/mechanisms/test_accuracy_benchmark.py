"""The manual cites this benchmark, so it must keep up with the estimators."""

import itertools
import re
import statistics

import pytest

from benchmarks.frequency_accuracy import binned, coverage, over_optimal, quantiles


def test_the_chosen_mechanism_is_short_and_near_the_best():
    for case in itertools.product((2, 16, 1_416, 10**6), (1, 1.5, 4, 9)):
        ratio, width = over_optimal(*case)
        assert ratio <= 1.043 and width <= 8, case


@pytest.mark.parametrize(("part", "cells"), [(coverage, 41), (binned, 16), (quantiles, 15)])
def test_each_table_is_whole_and_its_intervals_cover(capsys, part, cells):
    part(trials=10)
    covered = [float(each) for each in re.findall(r"\| (\d+\.\d) ", capsys.readouterr().out)]
    assert len(covered) == cells
    assert statistics.mean(covered) >= 90
