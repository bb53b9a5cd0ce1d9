"""Who does each job for set questions."""

from rrproto.estimation.estimator import DistinctAnswers
from rrproto.planning.scoring import ShareScore
from rrproto.questions.jobs import Jobs
from rrproto.questions.set.cells import SetColumn, draft_set
from rrproto.questions.set.estimating import SetEstimator
from rrproto.questions.set.planning import SetPlanner, set_probes
from rrproto.questions.set.task_file import SetTable

JOBS = Jobs(
    table=SetTable,
    planner=SetPlanner,
    error_of="one share",
    estimator=SetEstimator,
    running_truth=DistinctAnswers,
    score=ShareScore,
    probes=set_probes,
    column=SetColumn,
    draft=draft_set,
)
