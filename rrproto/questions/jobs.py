"""All that is done with a type of question besides encoding it. No privacy rests on this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal

from rrproto.cells.answer_column import AnswerColumn
from rrproto.cells.summary import ColumnSummary
from rrproto.estimation.estimator import Estimator, RunningTruth
from rrproto.mechanisms.base import Mechanism
from rrproto.planning.question_planner import Probe, QuestionPlanner
from rrproto.planning.scoring import Score
from rrproto.planning.task_file_keys import QuestionTable
from rrproto.questions.base import QuestionT


@dataclass(frozen=True, kw_only=True)
class Jobs(Generic[QuestionT]):
    """No field has a default, so mypy refuses a type that leaves a job, or part of one, undone."""

    # Its keys in a task file.
    table: type[QuestionTable]
    planner: type[QuestionPlanner[QuestionT]]
    # The figure whose error a plan shows.
    error_of: Literal["one share", "the mean", "the mean vector"]
    estimator: type[Estimator[QuestionT]]
    # The exact figures that `run` shows beside the estimates.
    running_truth: type[RunningTruth]
    # How `simulate` compares estimates with the truth.
    score: type[Score]
    # The pairs of answers that `audit` tries to tell apart.
    probes: Callable[[QuestionT, Mechanism], list[tuple[Probe, Probe]]]
    # How a file's cells become answers.
    column: type[AnswerColumn[QuestionT]]
    # The keys that `task draft` writes for a column, or None if the column is not of this type.
    draft: Callable[[ColumnSummary], list[str] | None]
