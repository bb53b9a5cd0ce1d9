"""From the plaintexts of a batch to the figures of each question."""

from collections.abc import Sequence
from functools import partial

from rrproto.mechanisms.base import ReportStream
from rrproto.protocol.release import QuestionRelease
from rrproto.questions.base import Evidence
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
    # A client has one report in each sub-batch, so these share the noise's epsilon.
    noise_epsilon = None if publish_epsilon is None else publish_epsilon / questionnaire.sub_batches
    releases: list[QuestionRelease] = []
    for position, question in enumerate(questionnaire.questions):
        mechanism = questionnaire.mechanisms[position].for_round(label)
        evidence = Evidence(
            read=partial(questionnaire.valid_reports, position, sub_batches),
            reports=valid[position],
            contributors=max(contributors, valid[position]),
            masked_sum=masked_sum,
            publish_epsilon=noise_epsilon,
            randomness=randomness[position],
        )
        releases.append(
            {
                "name": question.name,
                "type": question.type,
                "mechanism": mechanism.name,
                "reports": valid[position],
                **question.estimate(mechanism, evidence),
            }
        )
    return releases
