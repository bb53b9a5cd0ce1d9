"""Questions whose answer is any string."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.intervals import Floats, score_interval, stands_out
from rrproto.estimation.prefix_search import (
    FALSE_DISCOVERY_LEVEL,
    Measured,
    find_strings,
    findable_share,
)
from rrproto.estimation.tally import Estimates
from rrproto.estimation.unsupported import marked
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.text.prefix import MAX_SYMBOL_BITS, MIN_SYMBOL_BITS, PrefixExtension, pad
from rrproto.mechanisms.weights import check_epsilon
from rrproto.protocol.limits import MAX_TEXT_BYTES
from rrproto.protocol.release import Figures, ShareEstimate
from rrproto.questions.answers import column_of
from rrproto.questions.base import Answers, Encoded, Evidence
from rrproto.questions.ungrouped import UngroupedQuestion
from rrproto.randomness import SYSTEM, Randomness

# The share at which errors are predicted, near where finding a string becomes hard.
_TYPICAL_SHARE = 0.001
_PRINTABLE = range(ord("!"), ord("~") + 1)


@dataclass(frozen=True, kw_only=True)
class TextQuestion(UngroupedQuestion):
    """Finds the frequent strings among answers that nobody listed."""

    type: ClassVar[str] = "text"

    max_bytes: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.max_bytes <= MAX_TEXT_BYTES:
            raise InputError(f"max_bytes of {self.name!r} must be from 1 to {MAX_TEXT_BYTES}")

    def expected(self) -> str:
        return f"text that is not blank when cut to {self.max_bytes} bytes of UTF-8"

    def candidates(self, local_epsilon: float, mechanism: str = "auto") -> list[Mechanism]:
        if mechanism not in ("auto", PrefixExtension.name):
            raise InputError(f"mechanism {mechanism!r} cannot find strings; use auto or prefix")
        check_epsilon(local_epsilon)
        # About e^epsilon symbols have the least noise. Fewer suit common strings, and more
        # gain more from shuffling.
        best = round(local_epsilon / math.log(2))
        sizes = (min(max(best + more, MIN_SYMBOL_BITS), MAX_SYMBOL_BITS) for more in (0, -1, 2))
        return [
            PrefixExtension.with_shape(local_epsilon, self.max_bytes, bits)
            for bits in dict.fromkeys(sizes)
        ]

    def retune(self, mechanism: Mechanism, local_epsilon: float) -> Mechanism:
        return self._prefix(mechanism).at_epsilon(local_epsilon)

    def check(self, mechanism: Mechanism) -> None:
        self._prefix(mechanism)

    def encode(self, answers: Answers, count: int, randomness: Randomness = SYSTEM) -> Encoded:
        strings = self._read(answers, count)
        padded = bytearray().join(pad(string, self.max_bytes) for string in strings)
        inputs = np.frombuffer(padded, dtype=np.uint8).reshape(count, self.max_bytes)
        bad = np.array([not (string or self.optional) for string in strings], dtype=np.bool_)
        letters = randomness.below(len(_PRINTABLE), int(bad.sum()) * self.max_bytes)
        inputs[bad] = _PRINTABLE.start + letters.reshape(-1, self.max_bytes)
        return Encoded(inputs, bad)

    def estimate(self, mechanism: Mechanism, evidence: Evidence) -> Figures:
        self._refuse_noise(evidence)
        prefix, people = self._prefix(mechanism), evidence.contributors
        found, empty = find_strings(prefix, evidence.read)
        figures: Figures = {"false_discovery_level": FALSE_DISCOVERY_LEVEL}
        answered, answered_variance, supported = 1.0, 0.0, True
        if self.optional:
            missing = _shares(prefix, [empty], people)
            figures["missing"] = marked(missing.intervals(), empty.reports > 0)[0]
            supported = _somebody_answered(prefix, empty, people)
            # Where nearly nobody answered, noise must not turn the denominator negative.
            answered_variance = float(missing.stderr[0]) ** 2
            answered = max(1 - float(missing.estimate[0]), float(missing.stderr[0]), 1e-9)
        shares = _shares(prefix, found, people, answered, answered_variance)
        strings = [each.string for each in found]
        figures["estimates"] = marked(_listed(strings, shares, answered * people), supported)
        return figures

    def expected_mse(self, mechanism: Mechanism, reports: float, contributors: float) -> float:
        """For a string of `max_bytes`, which has the fewest reports to measure it, held by 0.1%."""
        prefix = self._prefix(mechanism)
        measuring = np.array(reports * (1 - self.max_bytes / prefix.positions) / 2)
        return float(_variance(prefix, _TYPICAL_SHARE, measuring, contributors))

    def findable_share(self, mechanism: Mechanism, reports: float) -> float | None:
        """Say what share must hold a string for it to be found nine times in ten, if any can.

        It is for the longest strings; shorter ones are found at a little less.
        """
        return findable_share(self._prefix(mechanism), reports)

    def truth(self, answers: Answers, counts: NDArray[np.int64]) -> Figures:
        holders: Counter[bytes] = Counter()
        for string, count in zip(self._read(answers, len(counts)), counts.tolist(), strict=True):
            holders[string] += count
        people, blank = max(holders.total(), 1), holders.pop(b"", 0)
        # Without `optional`, a client with no answer sends a random string and still counts.
        answered = max(people - blank * self.optional, 1)
        shares = Estimates.exact(np.array(list(holders.values()), dtype=np.float64) / answered)
        figures: Figures = {"estimates": _listed(list(holders), shares, answered)}
        if self.optional:
            missing = Estimates.exact(np.array([blank / people]))
            figures["missing"] = marked(missing.intervals(), counts.any())[0]
        return figures

    def _prefix(self, mechanism: Mechanism) -> PrefixExtension:
        if not isinstance(mechanism, PrefixExtension) or mechanism.max_bytes != self.max_bytes:
            raise InputError(f"{self.name!r} needs the prefix mechanism, with the same max_bytes")
        return mechanism

    def _read(self, answers: Answers, count: int) -> list[bytes]:
        """Return each answer's UTF-8 after cutting it, which is empty for no valid answer."""
        texts = list(map(_text, column_of(answers, self.name, count)))
        return list(map({text: self._cut(text) for text in set(texts)}.__getitem__, texts))

    def _cut(self, text: str) -> bytes:
        try:
            start = text[: self.max_bytes].encode()[: self.max_bytes]
        except UnicodeEncodeError:  # a lone surrogate
            return b""
        # All that can be invalid here is a last character that lost its end.
        kept = start.decode(errors="ignore")
        return kept.encode() if kept.strip() else b""


def _text(answer: object) -> str:
    """Return a string or UTF-8 bytes as plain text, and anything else as none."""
    try:
        if isinstance(answer, bytes):
            return bytes.decode(answer)
        return str.__str__(answer) if isinstance(answer, str) else ""
    except Exception:  # invalid UTF-8, or whatever an answer's own class raises
        return ""


def _variance(
    prefix: PrefixExtension, share: float | Floats, reports: Floats, people: float
) -> Floats:
    """The variance of a share of `people`, measured on a random `reports` of them."""
    support = prefix.noise + share * prefix.signal
    binomial = support * (1 - support) / prefix.signal**2 / reports
    return binomial - share * (1 - share) / people


def _somebody_answered(prefix: PrefixExtension, empty: Measured, people: int) -> bool:
    if not empty.reports:
        return False
    reports = np.array(empty.reports, dtype=np.float64)
    answered = 1 - (empty.hits / reports - prefix.noise) / prefix.signal
    stderr = np.sqrt(_variance(prefix, 1.0, reports, people))
    return bool(stands_out(answered, stderr, 1 / (reports * prefix.signal)))


def _shares(
    prefix: PrefixExtension,
    measured: Sequence[Measured],
    people: int,
    whole: float = 1.0,
    whole_variance: float = 0.0,
) -> Estimates:
    """Estimate each string's share of a part of the people, which is itself an estimate."""
    hits = np.array([each.hits for each in measured], dtype=np.float64)
    reports = np.array([max(each.reports, 1) for each in measured], dtype=np.float64)
    parts = (hits / reports - prefix.noise) / prefix.signal

    def variance(ratio: float | Floats) -> Floats:
        # Part and whole can only rise together, so leaving out their covariance errs wide.
        own = _variance(prefix, ratio * min(whole, 1), reports, max(people, 1))
        return own + ratio**2 * whole_variance

    step = 1 / (reports * prefix.signal)
    low, high = score_interval(parts, np.full(len(parts), whole), variance, step)
    stderr = np.sqrt(np.maximum(variance(np.clip(parts / whole, 0, 1)), 0)) / whole
    return Estimates(parts / whole, stderr, low, high)


def _listed(strings: Sequence[bytes], shares: Estimates, people: float) -> list[ShareEstimate]:
    """List strings from the most common. Unlisted ones hold the rest, so the sum may be below 1."""
    adjusted = np.maximum(shares.estimate, 0)
    adjusted /= max(adjusted.sum(), 1)
    rows = zip(strings, shares.intervals(), adjusted.tolist(), strict=True)
    listed = [
        ShareEstimate(
            value=string.decode(),
            share=interval["estimate"],
            count=interval["estimate"] * people,
            stderr=interval["stderr"],
            low=interval["low"],
            high=interval["high"],
            adjusted=adjusted_share,
        )
        for string, interval, adjusted_share in rows
    ]
    return sorted(listed, key=lambda each: (-each["share"], each["value"]))
