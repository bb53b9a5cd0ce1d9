"""Who does each job for boolean and category questions."""

from rrproto.estimation.estimator import DistinctAnswers
from rrproto.planning.scoring import ShareScore
from rrproto.questions.category.cells import (
    CategoryColumn,
    ChoiceColumn,
    draft_boolean,
    draft_category,
)
from rrproto.questions.category.estimating import ListedEstimator
from rrproto.questions.category.planning import ListedPlanner, listed_probes
from rrproto.questions.category.task_file import BooleanTable, CategoryTable
from rrproto.questions.jobs import Jobs

BOOLEAN_JOBS = Jobs(
    table=BooleanTable,
    planner=ListedPlanner,
    error_of="one share",
    estimator=ListedEstimator,
    running_truth=DistinctAnswers,
    score=ShareScore,
    probes=listed_probes,
    column=ChoiceColumn,
    draft=draft_boolean,
)

CATEGORY_JOBS = Jobs(
    table=CategoryTable,
    planner=ListedPlanner,
    error_of="one share",
    estimator=ListedEstimator,
    running_truth=DistinctAnswers,
    score=ShareScore,
    probes=listed_probes,
    column=CategoryColumn,
    draft=draft_category,
)
