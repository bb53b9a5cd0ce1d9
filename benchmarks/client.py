"""What the SDK costs its host, in units of one HPKE seal measured in the same run.

    python benchmarks/client.py

Under scripts/with-postgres it measures a store on PostgreSQL too. It starts a local deployment,
and exits with status 1 if a figure is past its limit.
"""

import argparse
import gc
import logging
import math
import os
import resource
import statistics
import sys
import time
import tracemalloc
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.protocol.encryption import portable_encrypt
from rrproto.protocol.sealing import report_info
from rrproto_cli.local import LocalDeployment
from rrproto_client import Client, ClientConfig, upgrade_store

TASK_FILE = Path(__file__).parents[1] / "examples" / "flask_backend" / "task.toml"
THEMES = ("light", "dark", "system")
BURST = 4_000
BURSTS = 5
USERS = count()


def seal_seconds() -> float:
    """The CPU time of one seal by `cryptography`."""
    key = X25519PrivateKey.generate().public_key().public_bytes_raw()
    messages = [(b"\0", report_info(bytes(36), 0))] * 1_000
    started = time.process_time()
    portable_encrypt(messages, key)
    return (time.process_time() - started) / 1_000


def report(client: Client, reports: int) -> Iterator[float]:
    """Yield how long each call held its caller."""
    for _ in range(reports):
        user = next(USERS)
        answers = {"theme": THEMES[user % 3]}
        started = time.perf_counter()
        client.report("usage", user, answers)
        yield time.perf_counter() - started


def held_seals(client: Client, *, pause: float = 0) -> float:
    """The median hold. A pause between calls lets the caches cool, as between requests."""
    seal = seal_seconds()
    holds = []
    for hold in report(client, 1_000 if pause else 10_000):
        holds.append(hold)
        if pause:
            time.sleep(pause)
    return statistics.median(holds) / seal


def cpu_seals(client: Client) -> float:
    """The whole process's CPU for a report, from the call to the shuffler's answer."""
    ratios = []
    for _ in range(BURSTS):
        seal = seal_seconds()
        started = time.process_time()
        for user in islice(USERS, BURST):
            client.report("usage", user, {"theme": THEMES[user % 3]})
        if not client.flush(300):
            sys.exit(f"reports were lost: {client.stats()}")
        each = (time.process_time() - started) / BURST
        ratios.append(2 * each / (seal + seal_seconds()))
    return statistics.median(ratios)


def outage_mib(client: Client, reports: int) -> list[float]:
    """The Python heap after each quarter of the reports."""
    tracemalloc.start()
    sizes = []
    for _ in range(4):
        sum(report(client, reports // 4))
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0] / 2**20)
    tracemalloc.stop()
    return sizes


def peak_mib(client: Client, users: int) -> float:
    """The process's peak memory, once it has sealed for so many more users."""
    for _ in range(users // BURST):
        sum(report(client, BURST))
        if not client.flush(300):
            sys.exit(f"reports were lost: {client.stats()}")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000, help="for the figure of memory")
    users = parser.parse_args().users
    logging.disable()
    rows: list[tuple[str, float, float]] = []
    with LocalDeployment() as deployment:
        deployment.add_task(TASK_FILE)
        plain = ClientConfig.load(deployment.client_config)
        print(f"one seal: {seal_seconds() * 1e6:.0f} µs")
        stores = {"SQLite": plain.store, "memory": "memory"}
        if url := os.environ.get("TEST_POSTGRES_URL"):
            stores["PostgreSQL"] = url
        for kind, store in stores.items():
            upgrade_store(config := plain.model_copy(update={"store": store}))
            with Client(config) as client:
                client.task("usage")
                limit = math.inf if kind == "PostgreSQL" else 1.4
                rows.append((f"CPU a report, {kind}", cpu_seals(client), limit))
        with Client(plain) as client:
            early, late = peak_mib(client, users // 10), peak_mib(client, users - users // 10)
            print(f"peak MiB: {early:.0f} at {users // 10:,} users, {late:.0f} at {users:,}")
            rows.append(("peak memory at all users over that at a tenth", late / early, 1.15))
            rows.append(("CPU a report, SQLite with all those claims", cpu_seals(client), 1.4))
        with Client(plain) as client:
            rows.append(("hold, shuffler up, 1 ms apart", held_seals(client, pause=0.001), 0.5))
            rows.append(("hold, shuffler up, back to back", held_seals(client), 0.5))
            client.flush(300)
        # With so little room in the store, the outage fills the queue.
        with Client(plain.model_copy(update={"max_outbox_mib": 0.01})) as client:
            client.task("usage")
            deployment.stop("shuffler")
            rows.append(("hold, shuffler down, 1 ms apart", held_seals(client, pause=0.001), 0.5))
            rows.append(("hold, shuffler down, back to back", held_seals(client), 0.5))
            sizes = outage_mib(client, 240_000)
            rows.append(("hold, shuffler down, queue full", held_seals(client), 0.5))
            print("heap added by an outage, MiB:", ", ".join(f"{size:.1f}" for size in sizes))
            print(f"reports queued at the limit: {client.stats()['queued']:,}")
            rows.append(("heap at 240,000 reports over heap at 60,000", sizes[-1] / sizes[0], 1.05))
            client.close(0)
    for name, figure, target in rows:
        print(f"{name:45} {figure:5.2f}  limit {target}{'' if figure <= target else '  MISSED'}")
    return int(any(figure > target for _, figure, target in rows))


if __name__ == "__main__":
    sys.exit(main())
