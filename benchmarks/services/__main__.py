"""What both services cost, from upload to release, against floors timed in the same run.

    python -m benchmarks.services [pipeline] [single] [workers] [scale] [--reports N]

It measures on PostgreSQL where TEST_POSTGRES_URL is set, and on SQLite otherwise.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
import psutil
import sqlalchemy as sa

from benchmarks.services import callers, workload
from benchmarks.services.callers import Callers
from benchmarks.services.meters import OpenFloor, cpu_seconds, peak_mib, show_cost
from benchmarks.services.workload import MEASURED, NEXT, TERMS, WARM_UP
from rrproto.config import read_toml
from rrproto_analyzer.schema import batches
from rrproto_cli.local import LocalDeployment, free_address
from rrproto_shuffler.schema import RoundState, rounds
from tests.services.databases import POSTGRES_URL
from tests.services.processes import Backend, eventually, running_deployment

ROLES = ("shuffler", "analyzer")
LONGEST_SECONDS = 7_200
MANY_CONNECTIONS = 128


@dataclass
class Bench:
    """A deployment whose workers have started, with the measured round open."""

    deployment: LocalDeployment

    def cpu(self) -> dict[str, float]:
        pids = {role: self.deployment.pid(role) for role in ROLES}
        if POSTGRES_URL:
            (backend,) = self.deployment.shuffler_db.rows(sa.select(sa.func.pg_backend_pid()))[0]
            pids["database"] = psutil.Process(backend).ppid()
        return {name: cpu_seconds(pid) for name, pid in pids.items()}

    def cpu_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: seconds - before[name] for name, seconds in self.cpu().items()}

    def connect(self, connections: int, address: str | None = None) -> Callers:
        config = read_toml(self.deployment.client_config)
        return Callers(address or self.deployment.address("shuffler"), config, connections)

    def send(self, number: int, reports: Iterator[bytes], size: int, connections: int) -> None:
        with self.connect(connections) as connected:
            connected.call_all(requests(number, reports, size))

    def release(self, number: int, reports: int) -> None:
        """Wait for the release of a closed round, and until both services have cleaned up."""
        deadline = time.monotonic() + LONGEST_SECONDS
        while self.state(number) != (RoundState.RELEASED, False):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        release = self.deployment.wait_for_release(TERMS.name, number)
        assert (release["state"], release["reports"]) == ("published", reports)

    def close(self) -> None:
        self.deployment.close_round(TERMS.name)

    def state(self, number: int) -> tuple[str, bool]:
        query = sa.select(rounds.c.state, rounds.c.to_purge).where(rounds.c.number == number)
        return tuple(self.deployment.shuffler_db.rows(query)[0])


def requests(number: int, reports: Iterator[bytes], size: int) -> Iterator[bytes]:
    return (each.SerializeToString() for each in workload.uploads(number, reports, size))


@contextmanager
def empty_server(bench: Bench) -> Iterator[tuple[str, int]]:
    """Yield the address and process id of a server whose calls do nothing."""
    address, folder = free_address(), bench.deployment.shuffler_config.parent
    with subprocess.Popen([sys.executable, "-P", callers.__file__, address, folder]) as server:
        try:
            yield address, server.pid
        finally:
            server.kill()


@contextmanager
def warmed_up(warm_up: list[bytes], workers: int = 2) -> Iterator[Bench]:
    defaults = {"lease_seconds": 10, "log_level": "info"}
    with running_deployment(
        {"workers": workers, **defaults}, {"sync_seconds": 2, **defaults}
    ) as up:
        bench = Bench(up)
        workload.add_task(up)
        bench.send(WARM_UP, iter(warm_up), 1_000, 1)
        bench.close()
        bench.release(WARM_UP, len(warm_up))
        yield bench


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


def scale(warm_up: list[bytes], reports: list[bytes]) -> None:
    ratios = []
    for total in (len(reports), 10 * len(reports)):
        with warmed_up(warm_up) as bench, OpenFloor() as floor, ThreadPoolExecutor(1) as beside:
            before = bench.cpu()
            real = reports[: total // 10]
            bench.send(MEASURED, chain(real, workload.noise(total - len(real))), 1_000, 8)
            bench.close()
            waits = beside.submit(upload_during_the_cut, bench)
            bench.release(MEASURED, total)
            cpu = bench.cpu_since(before)
            peak = max(peak_mib(bench.deployment.pid(role)) for role in ROLES)
        ratios.append(show_cost(f"{total:,} in a round", cpu, total, floor))
        print(
            f"  the largest process held {peak:.0f} MiB; the worst of {len(waits.result())} "
            f"uploads during the cut and its clean-up waited {max(waits.result()):.2f} s",
            flush=True,
        )
    print(f"Ten times the reports cost {ratios[1] / ratios[0]:.2f} times as much for each")


def upload_during_the_cut(bench: Bench) -> list[float]:
    backend, waits = Backend(bench.deployment), []
    for upload in workload.uploads(NEXT, workload.noise(100_000), 10):
        start = time.perf_counter()
        assert backend.upload(upload).accepted == 10
        waits.append(time.perf_counter() - start)
        state, to_purge = bench.state(MEASURED)
        if state != RoundState.FROZEN and not to_purge:
            break
        time.sleep(0.1)
    return waits


def main() -> None:
    parts = {part.__name__: part for part in (pipeline, single, workers, scale)}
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
