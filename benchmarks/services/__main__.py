"""What both services cost, from upload to release, against floors timed in the same run.

    python -m benchmarks.services [pipeline] [single] [workers] [--reports N]

It measures on PostgreSQL where TEST_POSTGRES_URL is set, and on SQLite otherwise.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat

import numpy as np
import sqlalchemy as sa

from benchmarks.services import callers, workload
from benchmarks.services.bench import Bench, requests, warmed_up
from benchmarks.services.meters import OpenFloor, cpu_seconds, show_cost
from benchmarks.services.workload import MEASURED, WARM_UP
from rrproto_analyzer.schema import batches
from rrproto_cli.local import free_address
from rrproto_shuffler.schema import RoundState
from tests.services.databases import POSTGRES_URL
from tests.services.processes import eventually

MANY_CONNECTIONS = 128


@contextmanager
def empty_server(bench: Bench) -> Iterator[tuple[str, int]]:
    """Yield the address and process id of a server whose calls do nothing."""
    address, folder = free_address(), bench.deployment.shuffler_config.parent
    with subprocess.Popen([sys.executable, "-P", callers.__file__, address, folder]) as server:
        try:
            yield address, server.pid
        finally:
            server.kill()


def pipeline(warm_up: list[bytes], reports: list[bytes]) -> None:
    for size in (1_000,) if POSTGRES_URL else (1_000, 100):
        with warmed_up(warm_up) as bench, OpenFloor() as floor:
            before = bench.cpu()
            bench.send(MEASURED, iter(reports), size, connections=8)
            bench.close()
            bench.release(MEASURED, len(reports))
            cpu = bench.cpu_since(before)
        show_cost(f"{len(reports):,} reports, {size:,} a call", cpu, len(reports), floor)


def single(warm_up: list[bytes], reports: list[bytes]) -> None:
    reports, turns = reports[: len(reports) // 25], 10
    empty_cpu, cpu, latencies = 0.0, Counter[str](), []
    with (
        warmed_up(warm_up) as bench,
        empty_server(bench) as (address, empty_pid),
        bench.connect(MANY_CONNECTIONS, address) as to_empty,
        bench.connect(MANY_CONNECTIONS) as to_shuffler,
    ):
        for turn in range(turns):  # in turns, so that both share the machine's weather
            some = list(requests(MEASURED, iter(reports[turn::turns]), 1))
            started = cpu_seconds(empty_pid)
            to_empty.call_all(repeat(b"", len(some)))
            empty_cpu += cpu_seconds(empty_pid) - started
            before = bench.cpu()
            latencies += to_shuffler.call_all(iter(some))
            cpu.update(bench.cpu_since(before))
        storing, before = cpu["shuffler"], bench.cpu()
        bench.close()
        bench.release(MEASURED, len(reports))
        whole = cpu.total() + sum(bench.cpu_since(before).values())
    median, tail = np.percentile(latencies, [50, 99]) * 1e3
    print(
        f"1 report a call on {MANY_CONNECTIONS} connections: storing {storing / empty_cpu:.2f} × "
        f"and the whole way {whole / empty_cpu:.2f} × an empty call of "
        f"{empty_cpu / len(reports) * 1e6:.0f} µs; latency {median:.0f} ms at the median and "
        f"{tail:.0f} ms at the 99th percentile",
        flush=True,
    )


def workers(warm_up: list[bytes], reports: list[bytes]) -> None:
    reports, seconds = reports[: len(reports) // 4], []
    whole = sa.select(batches.c.id).where(
        batches.c.number == MEASURED, batches.c.chunks_missing == 0
    )
    for count in (1, 2):
        with warmed_up(warm_up, count) as bench:
            bench.send(MEASURED, iter(reports), 1_000, connections=8)
            bench.close()
            eventually(lambda bench=bench: bench.state(MEASURED)[0] == RoundState.CUT)
            start = time.perf_counter()
            eventually(lambda bench=bench: bench.deployment.analyzer_db.row(whole))
            seconds.append(time.perf_counter() - start)
    print(f"Two workers open {seconds[0] / seconds[1]:.2f} times as fast as one", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (pipeline, single, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--reports", type=int, default=10**6)
    options = parser.parse_args()
    chosen = [parts[name] for name in options.parts or parts]
    warm_up = workload.seal_reports(WARM_UP, 10_000)
    reports = workload.seal_reports(MEASURED, options.reports)
    print("On PostgreSQL" if POSTGRES_URL else "On SQLite", flush=True)
    for part in chosen:
        part(warm_up, reports)


if __name__ == "__main__":
    main()
