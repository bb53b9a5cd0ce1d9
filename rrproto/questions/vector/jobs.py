"""Who does each job for vector questions."""

from rrproto.questions.jobs import Jobs
from rrproto.questions.vector.cells import VectorColumn
from rrproto.questions.vector.estimating import SummedVectors, VectorEstimator, VectorScore
from rrproto.questions.vector.planning import VectorPlanner, vector_probes
from rrproto.questions.vector.task_file import VectorTable

JOBS = Jobs(
    table=VectorTable,
    planner=VectorPlanner,
    error_of="the mean vector",
    estimator=VectorEstimator,
    running_truth=SummedVectors,
    score=VectorScore,
    probes=vector_probes,
    column=VectorColumn,
    draft=lambda column: None,
)
