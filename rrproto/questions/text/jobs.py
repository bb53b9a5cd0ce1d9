"""Who does each job for text questions."""

from rrproto.estimation.estimator import DistinctAnswers
from rrproto.questions.jobs import Jobs
from rrproto.questions.text.cells import TextColumn, draft_text
from rrproto.questions.text.estimating import TextEstimator, TextScore
from rrproto.questions.text.planning import TextPlanner, text_probes
from rrproto.questions.text.task_file import TextTable

JOBS = Jobs(
    table=TextTable,
    planner=TextPlanner,
    error_of="one share",
    estimator=TextEstimator,
    running_truth=DistinctAnswers,
    score=TextScore,
    probes=text_probes,
    column=TextColumn,
    draft=draft_text,
)
