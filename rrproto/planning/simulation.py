"""Running a task's real mechanisms and estimators many times, without network or encryption.

Internal: the public way in is `rrproto simulate`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NotRequired, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.estimation.batch import estimate_batch
from rrproto.estimation.intervals import Z
from rrproto.mechanisms.base import Reports
from rrproto.protocol.limits import MIB
from rrproto.protocol.release import Figures, Interval, QuestionRelease, ShareEstimate, VectorMean
from rrproto.protocol.task import Terms
from rrproto.questions.base import Answers
from rrproto.randomness import Randomness
from rrproto.seeded import SeededRandomness

_BLOCK_CLIENTS = 1 << 16
_BLOCK_CELLS = 1 << 21
_MEMORY_FOR_REPORTS = 32 * MIB


class Accuracy(TypedDict):
    """Means over all trials and all supported figures of one kind. None where there was none."""

    mse: float | None
    adjusted_mse: float | None
    # How often the 95% interval held the truth.
    coverage: float | None
    # If any: the share of the figures with a true value that the reports could not support.
    unsupported: NotRequired[float]


class QuestionAccuracy(Accuracy):
    """Of one share; of the mean for a number; the squared distance for a vector."""

    bins: NotRequired[Accuracy]
    group_means: NotRequired[Accuracy]
    # For text: the strings that the last trial found, and how many of them nobody holds.
    estimates: NotRequired[list[ShareEstimate]]
    false_strings: NotRequired[int]


@dataclass(frozen=True)
class Population:
    """Rows of answers, of which row i stands for counts[i] clients."""

    answers: dict[str, NDArray[Any]] = field(repr=False)
    counts: NDArray[np.int64] = field(repr=False)

    @classmethod
    def of(cls, blocks: Iterable[tuple[Answers, NDArray[np.int64]]]) -> "Population":
        columns: dict[str, list[NDArray[Any]]] = defaultdict(list)
        counts = []
        for answers, block_counts in blocks:
            counts.append(block_counts)
            for name, column in answers.items():
                array = column if isinstance(column, np.ndarray) else np.fromiter(column, object)
                columns[name].append(array)
        joined = {name: np.concatenate(parts) for name, parts in columns.items()}
        return cls(joined, np.concatenate(counts))

    @property
    def clients(self) -> int:
        return int(self.counts.sum())

    def blocks(self, size: int) -> Iterator[tuple[Answers, int]]:
        """Give each client a row of its own, `size` clients at a time."""
        ends, total = np.cumsum(self.counts), self.clients
        for start in range(0, total, size):
            rows = np.searchsorted(ends, np.arange(start, min(start + size, total)), side="right")
            yield {name: column[rows] for name, column in self.answers.items()}, len(rows)


def simulate(
    terms: Terms,
    population: Population,
    *,
    trials: int,
    seed: int = 0,
    on_trial: Callable[[], object] = lambda: None,
) -> list[QuestionAccuracy]:
    """Collect one round `trials` times, and measure each question's estimates against the truth."""
    if trials < 1 or seed < 0 or population.clients < 1:
        raise InputError("a simulation needs a trial, a client, and a seed that is not negative")
    randomness = SeededRandomness(seed)
    scores = [
        _Score(question.truth(population.answers, population.counts))
        for question in terms.questionnaire.questions
    ]
    for _ in range(trials):
        releases = _collect(terms, population, randomness)
        for score, release in zip(scores, releases, strict=True):
            score.add(release)
        on_trial()
    return [score.summary(last) for score, last in zip(scores, releases, strict=True)]


def _collect(terms: Terms, population: Population, randomness: Randomness) -> list[QuestionRelease]:
    """Do what clients, shuffler and analyzer do. No estimate depends on the reports' order."""
    questionnaire, label = terms.questionnaire, randomness.bytes(32)
    cells = sum(getattr(question, "dimension", 1) for question in questionnaire.questions)
    size = min(_BLOCK_CLIENTS, max(_BLOCK_CELLS // cells, 1))
    masked_sum = np.zeros(questionnaire.masked_bytes // 4, dtype="<u4")
    with ExitStack() as stack:
        spools = [
            stack.enter_context(
                SpooledTemporaryFile(_MEMORY_FOR_REPORTS // questionnaire.sub_batches)
            )
            for _ in range(questionnaire.sub_batches)
        ]
        for answers, count in population.blocks(size):
            randomized = questionnaire.randomize(answers, count, label, randomness)
            if masked_sum.size:
                masked_sum += randomized.masked.view("<u4").sum(axis=0, dtype=np.uint32)
            for position, spool in enumerate(spools):
                kept = randomness.chance(terms.promise.sample_weight, count)
                spool.write(randomized.plaintexts[kept, position].tobytes())
        streams = [partial(_read_spool, spool, questionnaire.width) for spool in spools]
        return estimate_batch(
            questionnaire,
            streams,
            valid=questionnaire.count_valid(streams),
            contributors=population.clients,
            label=label,
            masked_sum=masked_sum.tobytes(),
            publish_epsilon=terms.promise.publish_epsilon,
            randomness=randomness,
        )


def _read_spool(spool: IO[bytes], width: int) -> Iterator[Reports]:
    offset = 0
    while spool.seek(offset) == offset and (piece := spool.read(MIB // width * width)):
        offset += len(piece)
        yield np.frombuffer(piece, dtype=np.uint8).reshape(-1, width)


@dataclass
class _Errors:
    """Running sums over the figures of one kind."""

    figures: int = 0
    squared: float = 0.0
    adjusted_squared: float = 0.0
    covered: int = 0
    unsupported: int = 0
    # How many figures make one error: a vector's adds up over its coordinates.
    parts: int = 1

    def add(self, truth: Sequence[float], rows: Sequence[Sequence[float]]) -> None:
        """Take one row for each figure: its estimate, adjusted estimate, low end and high end."""
        estimate, adjusted, low, high = (np.reshape(rows, (-1, 4)) - np.array(truth)[:, None]).T
        self.figures += len(truth)
        self.squared += float(estimate @ estimate)
        self.adjusted_squared += float(adjusted @ adjusted)
        self.covered += int(np.count_nonzero((low <= 0) & (high >= 0)))

    def add_shares(self, truth: Sequence[float | None], found: Sequence[ShareEstimate]) -> None:
        """Take None for a share of nobody, which has no true value."""
        rows = [(each["share"], each["adjusted"], each["low"], each["high"]) for each in found]
        self._add_supported(truth, found, rows)

    def add_means(self, truth: Sequence[Interval], found: Sequence[Interval]) -> None:
        rows = [(each["estimate"], each["estimate"], each["low"], each["high"]) for each in found]
        exact = [None if each.get("unsupported") else each["estimate"] for each in truth]
        self._add_supported(exact, found, rows)

    def add_vector(self, truth: VectorMean, found: VectorMean) -> None:
        self.parts, reach = len(truth["estimate"]), Z * found["stderr"]
        if found.get("unsupported"):
            self.unsupported += self.parts
        else:
            self.add(truth["estimate"], [(x, x, x - reach, x + reach) for x in found["estimate"]])

    def _add_supported(
        self,
        truth: Sequence[float | None],
        found: Sequence[Interval | ShareEstimate],
        rows: Sequence[Sequence[float]],
    ) -> None:
        scored = [
            (exact, row)
            for exact, entry, row in zip(truth, found, rows, strict=True)
            if exact is not None and not entry.get("unsupported")
        ]
        self.unsupported += len(truth) - truth.count(None) - len(scored)
        self.add([exact for exact, _ in scored], [row for _, row in scored])

    def accuracy(self) -> Accuracy:
        found: Accuracy = {"mse": None, "adjusted_mse": None, "coverage": None}
        if self.figures:
            found["mse"] = self.squared / self.figures * self.parts
            found["adjusted_mse"] = self.adjusted_squared / self.figures * self.parts
            found["coverage"] = self.covered / self.figures
        if self.unsupported:
            found["unsupported"] = self.unsupported / (self.unsupported + self.figures)
        return found


class _Score:
    """One question's errors so far."""

    def __init__(self, truth: Figures) -> None:
        self._truth = truth
        self._true_shares = {
            _key(each): None if each.get("unsupported") else each["share"]
            for each in truth.get("estimates", ())
        }
        self._shares, self._mean, self._group_means = _Errors(), _Errors(), _Errors()

    def add(self, release: QuestionRelease) -> None:
        found = release.get("estimates", ())
        self._shares.add_shares([self._true_shares.get(_key(each), 0.0) for each in found], found)
        if release["type"] == "vector":
            mean, truth = cast(VectorMean, release["mean"]), cast(VectorMean, self._truth["mean"])
            self._mean.add_vector(truth, mean)
        elif "mean" in release:
            self._mean.add_means(
                [cast(Interval, self._truth["mean"])], [cast(Interval, release["mean"])]
            )
        if "group_means" in release:
            self._group_means.add_means(self._truth["group_means"], release["group_means"])

    def summary(self, last: QuestionRelease) -> QuestionAccuracy:
        summary = cast(
            QuestionAccuracy, (self._mean if "mean" in last else self._shares).accuracy()
        )
        if "mean" in last and "estimates" in last:
            summary["bins"] = self._shares.accuracy()
        if "group_means" in last:
            summary["group_means"] = self._group_means.accuracy()
        if last["type"] == "text":
            summary["estimates"] = found = last["estimates"]
            summary["false_strings"] = sum(_key(each) not in self._true_shares for each in found)
        return summary


def _key(estimate: ShareEstimate) -> tuple[str, ...]:
    return (estimate["value"], *estimate.get("group", {}).values())
