"""What decoys cost the shuffler: its CPU and memory in the cut, and how long uploads wait.

python -m benchmarks.services.decoys [--decoys N] [--turns N]
"""

import argparse
import statistics
import time

import sqlalchemy as sa

from benchmarks.services.meters import SealFloor, cpu_seconds, peak_mib
from rrproto.decoys.laws import CountedDecoys
from rrproto.planning.decoys.tables import laplace_table
from rrproto.protocol.task import Promise, Schedule, Terms
from rrproto.questions.category import CategoryQuestion
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomizing.krr import KaryResponse
from rrproto_shuffler.schema import RoundState, rounds
from tests.services.processes import Backend, add_task, running_deployment
from tests.services.reports import upload_of

TABLE = CountedDecoys(laplace_table(2.01, 1e-7))
EACH_VALUE = len(TABLE.weights) // 2


def terms_with(decoys: int) -> Terms:
    values = tuple(map(str, range(decoys // EACH_VALUE)))
    questionnaire = Questionnaire(
        (CategoryQuestion(name="q", column="q", values=values),),
        (KaryResponse.for_epsilon(len(values), 8),),
    )
    promise = Promise(epsilon=2, delta=1e-6, decoys="both")
    return Terms("bench", questionnaire, promise, Schedule(min_batch=1, rounds=2), (TABLE,))


def measure(decoys: int) -> float:
    """Cut one round, with the start of its workers, while uploads go to the next."""
    settings = {"workers": 2, "max_decoys": 3 * decoys, "log_level": "info"}
    with running_deployment(shuffler=settings) as deployment:
        task, backend = add_task(deployment, terms_with(decoys)), Backend(deployment)
        backend.upload(upload_of(task, 0, range(100)))
        deployment.stop("analyzer")  # so that nothing of the delivery is counted
        pid, waits = deployment.pid("shuffler"), []
        is_cut = sa.select(rounds.c.id).where(rounds.c.state == RoundState.CUT)
        with SealFloor() as floor:
            before = cpu_seconds(pid)
            deployment.close_round("bench")
            while not deployment.shuffler_db.row(is_cut):
                upload = upload_of(task, 1, [len(waits)])
                start = time.perf_counter()
                assert backend.upload(upload).accepted == 1
                waits.append(time.perf_counter() - start)
                time.sleep(0.5)
            cpu = cpu_seconds(pid) - before
        ratio = cpu / decoys / floor.seconds
        print(
            f"{decoys:,} decoys: {ratio:.2f} × one seal of {floor}; the "
            f"largest process held {peak_mib(pid):.0f} MiB; the worst of {len(waits)} uploads "
            f"waited {max(waits):.2f} s",
            flush=True,
        )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoys", type=int, default=10**6)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    measure(options.decoys // 4)
    ratios = [measure(options.decoys) for _ in range(options.turns)]
    print(f"A decoy costs {statistics.median(ratios):.2f} × one seal at the median")


if __name__ == "__main__":
    main()
