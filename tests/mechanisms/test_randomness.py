import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from rrproto.errors import InputError
from rrproto.randomness import CERTAIN, SYSTEM, Randomness


class Scripted(Randomness):
    def __init__(self, *words):
        self.left = np.array(words, dtype="<u4").tobytes()

    def bytes(self, count):
        assert count <= len(self.left)
        given, self.left = self.left[:count], self.left[count:]
        return given


def test_a_chance_is_exactly_its_weight():
    assert Scripted(0, 6, 7, CERTAIN - 1).chance(7, 4).tolist() == [True, True, False, False]
    assert not Scripted(0).chance(0, 1)[0]
    assert Scripted(CERTAIN - 1).chance(CERTAIN, 1)[0]
    assert Scripted(5, 5, 5).chance(np.array([5, 6, CERTAIN]), 3).tolist() == [False, True, True]


def test_words_that_would_bias_a_draw_are_drawn_again():
    # 2^32 is 6 more than a multiple of 10.
    scripted = Scripted(CERTAIN - 7, CERTAIN - 6, 3, CERTAIN - 1, 14)
    assert scripted.below(10, 3).tolist() == [9, 4, 3]
    assert not scripted.left
    assert Scripted(CERTAIN - 1).below(CERTAIN, 1).tolist() == [CERTAIN - 1]


def test_a_position_is_drawn_exactly_by_its_weight():
    def halves(*numbers):
        return np.array(numbers, dtype="<u8").view("<u4").tolist()

    wide = 1 << 50
    # The total needs 51 bits. Higher ones are dropped, and a draw past the total is made again.
    scripted = Scripted(*halves(0, 1, wide, wide + 1, wide + 2, 1 << 63, 2 * wide - 1, wide + 1))
    assert scripted.by_weight([1, 0, wide, 1], 6).tolist() == [0, 2, 2, 3, 3, 0]
    assert not scripted.left


def test_the_system_generator_has_no_modulo_bias():
    # Plain reduction would put half of these draws in the first third.
    thirds = np.bincount(SYSTEM.below(3 << 30, 100_000) >> 30)
    assert len(thirds) == 3
    assert stats.chisquare(thirds).pvalue > 1e-8


@pytest.mark.parametrize("bound", [0, -1, CERTAIN + 1])
def test_an_impossible_bound_is_refused(bound):
    with pytest.raises(InputError):
        SYSTEM.below(bound, 1)


FORKING = """
import os
import numpy as np
from rrproto.mechanisms import frequency_mechanism

def draw(mechanism=frequency_mechanism(1000, 1.0)):
    print(mechanism.randomize(np.zeros(20, dtype=int)).tobytes().hex(), flush=True)

draw()
for _ in range(2):
    if not os.fork():
        draw()
        os._exit(0)
    assert os.wait()[1] == 0
draw()
"""


def test_a_fork_repeats_no_report():
    # In a process of its own, since this one may have gRPC's threads running.
    assert len(set(subprocess.check_output([sys.executable, "-c", FORKING]).split())) == 4
