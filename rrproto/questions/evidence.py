"""The one way from a batch's reports to the estimators, and the noise of `publish_epsilon`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rrproto.errors import InputError
from rrproto.mechanisms.base import Reports, ReportStream
from rrproto.mechanisms.counting import CountingMechanism
from rrproto.mechanisms.laplace import TallyNoise
from rrproto.mechanisms.packing import count_symbols
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomness import SYSTEM, Randomness


@dataclass(frozen=True)
class Evidence:
    """What an estimator may know of one question's reports."""

    _stream: ReportStream = field(repr=False)  # valid reports only
    reports: int
    # The people whom the estimates are about. More than `reports` where only some were asked.
    contributors: int
    masked_sum: bytes = field(default=b"", repr=False)
    publish_epsilon: float | None = None
    randomness: Randomness = SYSTEM

    def read(self) -> Iterable[Reports]:
        """Read the reports themselves, which `publish_epsilon` forbids."""
        if self.publish_epsilon is not None:
            raise InputError("with publish_epsilon, only noisy counts may be estimated from")
        return self._stream()

    def noisy_counts(self, mechanism: CountingMechanism) -> tuple[NDArray[np.int64], float]:
        """Return each cell's count plus noise, and that noise's variance. Call it only once."""
        assert self.publish_epsilon is not None
        noise = TallyNoise.for_mechanism(mechanism, self.publish_epsilon)
        exact = count_symbols(self._stream(), mechanism.cells)
        return exact + noise.sample(mechanism.cells, self.randomness), noise.variance


def batch_evidence(
    questionnaire: Questionnaire,
    sub_batches: Sequence[ReportStream],
    valid: Sequence[int],
    contributors: int,
    masked_sum: bytes,
    publish_epsilon: float | None,
    randomness: Sequence[Randomness],
) -> list[Evidence]:
    """Return each question's evidence, given its count of valid reports and its own draws."""
    # A client has one report in each sub-batch, so these share the noise's epsilon.
    epsilon = None if publish_epsilon is None else publish_epsilon / questionnaire.sub_batches
    return [
        Evidence(
            partial(questionnaire.valid_reports, position, sub_batches),
            reports,
            max(contributors, reports),
            masked_sum,
            epsilon,
            randomness[position],
        )
        for position, reports in enumerate(valid)
    ]
