"""Who does each job for number questions."""

from rrproto.estimation.estimator import DistinctAnswers
from rrproto.questions.jobs import Jobs
from rrproto.questions.number.cells import NumberColumn, draft_number
from rrproto.questions.number.estimating import NumberEstimator, NumberScore
from rrproto.questions.number.planning import NumberPlanner, number_probes
from rrproto.questions.number.task_file import NumberTable

JOBS = Jobs(
    table=NumberTable,
    planner=NumberPlanner,
    error_of="the mean",
    estimator=NumberEstimator,
    running_truth=DistinctAnswers,
    score=NumberScore,
    probes=number_probes,
    column=NumberColumn,
    draft=draft_number,
)
