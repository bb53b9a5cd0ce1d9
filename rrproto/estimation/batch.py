"""From the plaintexts of a batch to the figures of each question."""

from collections.abc import Sequence

from rrproto.estimation.estimator import estimator_for
from rrproto.mechanisms.base import ReportStream
from rrproto.protocol.release import QuestionRelease
from rrproto.questions.evidence import batch_evidence
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomness import SYSTEM, Randomness


def estimate_batch(
    questionnaire: Questionnaire,
    sub_batches: Sequence[ReportStream],
    *,
    valid: Sequence[int],
    contributors: int,
    label: bytes,
    masked_sum: bytes = b"",
    publish_epsilon: float | None = None,
    randomness: Randomness | Sequence[Randomness] = SYSTEM,
) -> list[QuestionRelease]:
    """Estimate every question. `valid` is what `count_valid` gave.

    `randomness` is the source of the published noise, for all questions or for each.
    """
    if isinstance(randomness, Randomness):
        randomness = [randomness] * len(questionnaire.questions)
    evidence = batch_evidence(
        questionnaire, sub_batches, valid, contributors, masked_sum, publish_epsilon, randomness
    )
    return [
        {
            "name": question.name,
            "type": question.type,
            "mechanism": mechanism.name,
            "reports": each.reports,
            **estimator_for(question).estimate(mechanism.for_round(label), each),
        }
        for question, mechanism, each in zip(
            questionnaire.questions, questionnaire.mechanisms, evidence, strict=True
        )
    ]
