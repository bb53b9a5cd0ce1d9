"""The figures of a text question, and how a simulation scores them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rrproto.estimation.intervals import beyond_doubt, score_interval, stands_out
from rrproto.estimation.prefix_search import (
    FALSE_DISCOVERY_LEVEL,
    find_strings,
    measure,
    signal_of,
    stray_chance,
)
from rrproto.estimation.questions.estimator import Estimator
from rrproto.estimation.scoring import QuestionAccuracy, ShareScore
from rrproto.estimation.shrinkage import normalised
from rrproto.estimation.tally import Estimates
from rrproto.protection.evidence import Evidence
from rrproto.protection.sums.prefix import Measured
from rrproto.protocol.release import Figures, ShareEstimate, may_be_cut
from rrproto.protocol.unsupported import mark_unreadable, marked
from rrproto.questions.question import Answers
from rrproto.questions.text import UNREADABLE_STRING, TextQuestion
from rrproto.randomizing.mechanism import Floats, Mechanism
from rrproto.randomizing.prefix import PrefixExtension


class TextEstimator(Estimator[TextQuestion]):
    """Lists the frequent strings, each with its share."""

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        assert isinstance(mechanism, PrefixExtension)
        prefix, people = mechanism, evidence.contributors
        # A decoy is to the decoder like a client who holds a string that nobody else does.
        real = (
            evidence.reports / (evidence.reports + evidence.decoys.equivalent)
            if evidence.reports
            else 1.0
        )
        counted = evidence.prefix_counts(prefix)
        found, empty = find_strings(counted)
        figures: Figures = {"false_discovery_level": FALSE_DISCOVERY_LEVEL}
        figures["max_bytes"] = self.question.max_bytes
        blanks = [empty] * self.question.optional
        if self.question.unreadable:
            blanks.append(measure(counted, UNREADABLE_STRING))
        apart = _shares(prefix, blanks, people, real)
        intervals = marked(apart.intervals(), [each.reports > 0 for each in blanks] or True)
        if self.question.optional:
            figures["missing"] = intervals[0]
        # Where nearly nobody answered, noise must not turn the denominator negative.
        answered_variance = float(apart.stderr @ apart.stderr)
        answered = max(1 - float(apart.estimate.sum()), answered_variance**0.5, 1e-9)
        supported = not blanks or _somebody_answered(prefix, blanks, apart, people, real)
        shares = _shares(prefix, found, people, real, answered, answered_variance)
        strings = [each.string for each in found]
        figures["estimates"] = marked(_listed(strings, shares, answered * people), supported)
        for entry in figures["estimates"]:
            if may_be_cut(entry["value"], self.question.max_bytes):
                entry["cut"] = True
        if self.question.unreadable:
            figures["unreadable"] = intervals[-1]
            if _is_surely_held(prefix, blanks[-1], intervals[-1]["estimate"], real):
                mark_unreadable(figures)
        return figures

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        holders: Counter[bytes] = Counter()
        for string, count in zip(
            self.question.read(answers, len(counts)), counts.tolist(), strict=True
        ):
            holders[string] += count
        people, blank = max(holders.total(), 1), holders.pop(b"", 0)
        unreadable = holders.pop(UNREADABLE_STRING, 0)
        # Without `optional`, a client with no answer sends a random string and still counts.
        answered = max(people - blank * self.question.optional - unreadable, 1)
        shares = Estimates.exact(np.array(list(holders.values()), dtype=np.float64) / answered)
        figures: Figures = {"estimates": _listed(list(holders), shares, answered)}
        if self.question.optional:
            missing = Estimates.exact(np.array([blank / people]))
            figures["missing"] = marked(missing.intervals(), counts.any())[0]
        if self.question.unreadable:
            share = Estimates.exact(np.array([unreadable / people]))
            figures["unreadable"] = marked(share.intervals(), counts.any())[0]
        return figures


class TextScore(ShareScore):
    """Also shows the strings that the last trial found, and how many of them nobody holds."""

    def add(self, found: Figures) -> None:
        super().add(found)
        self._last = found["estimates"]

    def summary(self) -> QuestionAccuracy:
        false_strings = sum((each["value"],) not in self._true_shares for each in self._last)
        return {**super().summary(), "estimates": self._last, "false_strings": false_strings}


def string_variance(
    prefix: PrefixExtension,
    share: float | Floats,
    reports: Floats,
    people: float,
    real: float = 1.0,
) -> Floats:
    """The variance of a share of `people`, measured on a random `reports` of them.

    With decoys, `reports` counts those too, and `real` is the share of all reports that are not.
    """
    signal = signal_of(prefix) * real
    support = stray_chance(prefix) + share * signal
    binomial = support * (1 - support) / signal**2 / reports
    return binomial - share * (1 - share * real) / people


def _somebody_answered(
    prefix: PrefixExtension, blanks: list[Measured], shares: Estimates, people: int, real: float
) -> bool:
    reports = np.array([each.reports for each in blanks], dtype=np.float64)
    if not reports.all():
        return False
    if_nobody = normalised(shares.estimate.clip(1e-9))
    stderr = np.sqrt(string_variance(prefix, if_nobody, reports, people, real).clip(0).sum())
    step = 1 / (reports.min() * signal_of(prefix) * real)
    return bool(stands_out(1 - shares.estimate.sum(), stderr, step))


def _is_surely_held(prefix: PrefixExtension, string: Measured, share: float, real: float) -> bool:
    if not string.reports:
        return False
    variance = float(string_variance(prefix, 0.0, np.array(float(string.reports)), 1, real))
    return beyond_doubt(share, variance, 0, 0, 1 / (string.reports * signal_of(prefix) * real))


def _shares(
    prefix: PrefixExtension,
    measured: Sequence[Measured],
    people: int,
    real: float,
    whole: float = 1.0,
    whole_variance: float = 0.0,
) -> Estimates:
    """Estimate each string's share of a part of the people, which is itself an estimate."""
    hits = np.array([each.hits for each in measured], dtype=np.float64)
    reports = np.array([max(each.reports, 1) for each in measured], dtype=np.float64)
    signal = signal_of(prefix) * real
    parts = (hits / reports - stray_chance(prefix)) / signal

    def variance(ratio: float | Floats) -> Floats:
        # Part and whole can only rise together, so leaving out their covariance errs wide.
        own = string_variance(prefix, ratio * min(whole, 1), reports, max(people, 1), real)
        return own + ratio**2 * whole_variance

    step = 1 / (reports * signal)
    low, high = score_interval(parts, np.full(len(parts), whole), variance, step)
    stderr = np.sqrt(np.maximum(variance(np.clip(parts / whole, 0, 1)), 0)) / whole
    return Estimates(parts / whole, stderr, low, high)


def _listed(strings: Sequence[bytes], shares: Estimates, people: float) -> list[ShareEstimate]:
    """List strings from the most common. Unlisted ones hold the rest, so the sum may be below 1."""
    adjusted = np.maximum(shares.estimate, 0)
    adjusted /= max(adjusted.sum(), 1)
    listed = shares.entries([each.decode() for each in strings], shares.estimate * people, adjusted)
    return sorted(listed, key=lambda each: (-each["share"], each["value"]))
