"""One large round with two analyzers: its CPU, time, memory and disk, while uploads go on.

    scripts/with-postgres python -m benchmarks.services.large_round [--reports N]

Sealing costs more than all the rest, so past the first million the reports are random bytes.
"""

import argparse
import shutil
import time
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from benchmarks.services import workload
from benchmarks.services.bench import LONGEST_SECONDS, Bench, requests, warmed_up
from benchmarks.services.meters import OpenFloor, peak_mib, show_cost
from benchmarks.services.workload import MEASURED, NEXT, WARM_UP
from rrproto.v1.shuffler_pb2 import UploadRequest
from rrproto_cli.setup.files import editing
from rrproto_shuffler.schema import RoundState
from tests.services.databases import POSTGRES_URL
from tests.services.processes import Backend

MOST_REAL = 1_000_000
UPLOAD_SIZE = 1_000


def add_analyzer(bench: Bench) -> None:
    """gRPC finds both of loopback's addresses under `localhost`, and calls them in turn."""
    deployment = bench.deployment
    port = deployment.address("analyzer").rpartition(":")[2]
    bench.services.append(deployment.add_replica("analyzer", listen=f"[::1]:{port}"))
    deployment.stop("shuffler")
    with editing(deployment.shuffler_config) as document:
        document["analyzer_address"] = f"localhost:{port}"
    deployment.start("shuffler")


@dataclass
class Watch:
    """What was seen between the round's end and the deletion of its reports."""

    waits: list[float] = field(default_factory=list)
    most_disk: int = 0
    cut_seconds: float = 0


def watch(bench: Bench) -> Watch:
    seen, backend, began = Watch(), Backend(bench.deployment), time.monotonic()
    for upload in workload.noise(NEXT, 10 * 4 * LONGEST_SECONDS, 10):
        start = time.monotonic()
        assert backend.upload(UploadRequest.FromString(upload)).accepted == 10
        seen.waits.append(time.monotonic() - start)
        seen.most_disk = max(seen.most_disk, disk_used(bench))
        state, to_purge = bench.state(MEASURED)
        if state == RoundState.FROZEN:
            seen.cut_seconds = time.monotonic() - began
        if state == RoundState.RELEASED and not to_purge:
            return seen
        time.sleep(0.25)
    raise TimeoutError("the round was not released")


def disk_used(bench: Bench) -> int:
    """Of the whole file system, which holds the databases too. Scratch files have no names."""
    return shutil.disk_usage(bench.deployment.folder).used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=10**8)
    total = parser.parse_args().reports
    if not POSTGRES_URL:
        parser.error("replicas need PostgreSQL; run this under scripts/with-postgres")
    real = workload.seal_reports(MEASURED, min(total, MOST_REAL))
    with warmed_up(workload.seal_reports(WARM_UP, 10_000), workers=1) as bench:
        add_analyzer(bench)
        with OpenFloor() as floor:
            before, disk_before, began = bench.cpu(), disk_used(bench), time.monotonic()
            noise = workload.noise(MEASURED, total - len(real), UPLOAD_SIZE)
            with bench.connect(8) as callers:
                callers.call_all(chain(requests(MEASURED, iter(real), UPLOAD_SIZE), noise))
            bench.close()
            closed = time.monotonic()
            seen = watch(bench)
            after_close = time.monotonic() - closed
            assert bench.release(MEASURED, total)["invalid"] == total - len(real)
            cpu = bench.cpu_since(before)
        peaks = ", ".join(f"{name} {peak_mib(pid):.0f}" for name, pid in bench.pids().items())
    show_cost(f"{total:,} in a round", cpu, total, floor)
    print(
        f"  uploads took {closed - began:,.0f} s, and the rest {after_close:,.0f} s, of which the "
        f"cut took {seen.cut_seconds:,.0f} s\n"
        f"  the largest process, in MiB: {peaks}\n"
        f"  the disk held {(seen.most_disk - disk_before) / 1e9:.1f} GB more at most\n"
        f"  {len(seen.waits):,} uploads to the next round waited {median(seen.waits):.3f} s at the "
        f"median and {max(seen.waits):.2f} s at most"
    )


if __name__ == "__main__":
    main()
