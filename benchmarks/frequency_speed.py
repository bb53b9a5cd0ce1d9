"""CPU time of randomizing and decoding.

    python benchmarks/frequency_speed.py million

The other part compares with pure-ldp and multi-freq-ldpy. They are not dependencies, so run it
from the checkout in an environment of its own:

    python -m venv /tmp/peers
    /tmp/peers/bin/pip install . pure-ldp multi-freq-ldpy scikit-learn statsmodels 'xxhash<4'
    /tmp/peers/bin/python benchmarks/frequency_speed.py peers
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from rrproto.estimation.questions.registry import estimator_for
from rrproto.mechanisms import frequency_mechanism
from rrproto.planning.questions.registry import planner_for
from rrproto.protection.evidence import Evidence
from rrproto.questions.category import CategoryQuestion
from rrproto.randomizing.laplace import TallyNoise
from rrproto.randomness import SYSTEM

MILLION = 10**6


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the least CPU time of a few runs, which leaves out imports and compilation."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def values(size: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(size, size=count)


def compare(label: str, ours: float, pure_ldp: float, multi_freq: float) -> None:
    print(
        f"{label}: rrproto {ours * 1e6:.3f} µs a report, pure-ldp {pure_ldp * 1e6:.2f}, "
        f"multi-freq-ldpy {multi_freq * 1e6:.2f}; {min(pure_ldp, multi_freq) / ours:.0f} times"
    )


def krr(size: int, epsilon: float) -> None:
    from multi_freq_ldpy.pure_frequency_oracles.GRR import GRR_Aggregator_MI, GRR_Client
    from pure_ldp.frequency_oracles import DEClient, DEServer

    array = values(size, 200_000)
    items, mechanism = array.tolist(), frequency_mechanism(size, epsilon, "krr")

    def pure_ldp() -> None:
        client, server = DEClient(epsilon, size, int), DEServer(epsilon, size, int)
        server.aggregate_all([client.privatise(item) for item in items])
        server.estimate_all(range(size), suppress_warnings=True)

    def multi_freq() -> None:
        GRR_Aggregator_MI([GRR_Client(item, size, epsilon) for item in items], size, epsilon)

    runs = (lambda: mechanism.tally(mechanism.randomize(array)).each(), pure_ldp, multi_freq)
    label = f"k-RR of {size} values at {epsilon}, randomize and estimate"
    compare(label, *(seconds(run) / len(array) for run in runs))


def decoding(name: str, size: int = 1024, epsilon: float = 4.0) -> None:
    from multi_freq_ldpy.pure_frequency_oracles.LH import LH_Aggregator_MI, LH_Client
    from pure_ldp.frequency_oracles import LHClient, LHServer

    mechanism = frequency_mechanism(size, epsilon, name)
    reports, items = mechanism.randomize(values(size, 100_000)), values(size, 1000).tolist()
    client = LHClient(epsilon, size, use_olh=True, index_mapper=int)
    server = LHServer(epsilon, size, use_olh=True, index_mapper=int)
    pure_ldp = [client.privatise(item) for item in items]
    multi_freq = [LH_Client(item, size, epsilon) for item in items]
    compare(
        f"decoding {size:,} values by {mechanism.name}",
        seconds(lambda: mechanism.tally(reports).each()) / len(reports),
        seconds(lambda: server.aggregate_all(pure_ldp)) / len(items),
        seconds(lambda: LH_Aggregator_MI(multi_freq, size, epsilon)) / len(items),
    )


def peers() -> None:
    krr(2, 1.0)
    krr(16, 1.0)
    krr(16, 7.0)
    decoding("auto")
    decoding("hashing")


def million() -> None:
    question = CategoryQuestion(name="q", column="q", values=tuple(map(str, range(MILLION))))
    cells = list(map(str, values(MILLION, MILLION).tolist()))
    spent = seconds(lambda: question.encode({"q": cells}, MILLION), 1)
    print(f"encoding a million text cells of a million values: {spent:.2f} s")
    for epsilon in (2, 6, 7, 7.3, 8, 9):
        mechanism = planner_for(question).candidates(epsilon)[0]
        batches = np.split(mechanism.randomize(values(MILLION, MILLION)), 20)
        evidence = Evidence(batches.copy, MILLION, MILLION)
        spent = seconds(partial(estimator_for(question).estimate, mechanism, evidence), 1)
        print(f"a million reports to all estimates at {epsilon} by {mechanism.name}: {spent:.1f} s")
    spent = seconds(lambda: TallyNoise(1).sample(MILLION, SYSTEM), 1)
    print(f"discrete Laplace noise for a million counts: {spent:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
