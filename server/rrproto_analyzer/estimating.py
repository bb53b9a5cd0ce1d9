"""Hands the estimators to the code that makes a release. This runs in a worker."""

import json
import zlib
from typing import Any

import sqlalchemy as sa

from rrproto.analysis.pieces import Splitter
from rrproto.estimation.batch import estimate_in_turn
from rrproto.estimation.questions.estimator import Estimator
from rrproto.estimation.questions.registry import estimator_for
from rrproto.estimation.questions.signature import SignatureEstimator
from rrproto.protection.evidence import Evidence
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.release import QuestionRelease
from rrproto.questions.question import Question
from rrproto.questions.questionnaire import Questionnaire
from rrproto.questions.signature import SignatureQuestion
from rrproto.service.database.connection import Database
from rrproto.v1.analyzer_pb2 import BatchHeader
from rrproto_analyzer.batches.health import mark_if_unsupported
from rrproto_analyzer.batches.publish import PackedRelease
from rrproto_analyzer.batches.release import make_release
from rrproto_analyzer.results.candidates import Candidates
from rrproto_analyzer.tasks.records import task_record


def estimate_at(
    url: sa.URL, batch_id: int, header: bytes, round_key: bytes | None
) -> PackedRelease:
    parsed = BatchHeader.FromString(header)
    pieces: list[bytes] = []

    def keep(piece: str) -> None:
        # Compressed, even the largest release fits one short transaction.
        pieces.append(zlib.compress(piece.encode(), 1))

    def estimator_of(question: Question) -> Estimator[Any]:
        if not isinstance(question, SignatureQuestion):
            return estimator_for(question)
        with db.read() as connection:
            task = task_record(connection, TaskId(parsed.task_id))
        return SignatureEstimator(question, Candidates(db, task.name, question.name).buckets())

    def estimate(
        questionnaire: Questionnaire, label: bytes, evidence: list[Evidence]
    ) -> list[QuestionRelease]:
        """Give each question's outline, so that only one's figures are held at a time."""
        splitter, outlines = Splitter(keep, len(evidence)), []
        for question in estimate_in_turn(questionnaire, label, evidence, estimator_of):
            mark_if_unsupported(question, questionnaire, parsed)
            outlines.append(splitter.outline(question))
        return outlines

    with Database(url) as db:
        release, short_epsilon = make_release(db, batch_id, parsed, round_key, estimate)
    if release["state"] == "withheld":
        pieces.clear()
    outline = json.dumps(release, allow_nan=False)
    return PackedRelease(release["state"], outline, pieces, short_epsilon)
