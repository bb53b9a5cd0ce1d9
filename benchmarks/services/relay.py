"""The relay's CPU for a report, with its parsing, its disk and its upload.

python -m benchmarks.services.relay [--reports N]
"""

import argparse
import os
import secrets

from benchmarks.services import workload
from benchmarks.services.meters import SealFloor, cpu_seconds
from rrproto_cli.local import free_address
from tests.relay.running import Relay
from tests.services.processes import eventually, running_deployment

_WARM_UP_REQUESTS = 20


def send(relay: Relay, users: range, size: int) -> None:
    """One request at a time, each with its key, until the shuffler has them all."""
    for first in range(0, len(users), size):
        reports = [
            {"user_id": f"user-{user}", "answers": {"q": str(user % 16)}}
            for user in users[first : first + size]
        ]
        body, key = {"reports": reports}, secrets.token_hex()
        assert relay.post("reports", body, task=workload.TERMS.name, key=key).status_code == 202
    eventually(lambda: relay.metric("accepted_total") == users.stop)


def measure(reports: int, size: int, outbox: str) -> None:
    os.environ.pop("RRPROTO_OUTBOX", None)
    if outbox:
        os.environ["RRPROTO_OUTBOX"] = outbox
    with running_deployment(shuffler={"log_level": "info"}) as deployment:
        workload.add_task(deployment)
        with Relay(deployment.client_config, free_address()) as relay:
            warm = _WARM_UP_REQUESTS * size
            send(relay, range(warm), size)
            with SealFloor() as floor:
                before = cpu_seconds(relay.process.pid)
                send(relay, range(warm, warm + reports), size)
                seconds = (cpu_seconds(relay.process.pid) - before) / reports
    print(
        f"{size:,} a request, {'with' if outbox else 'without'} an outbox: "
        f"{seconds / floor.seconds:.2f} × one seal of {floor.seconds * 1e6:.0f} µs",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=100_000)
    reports = parser.parse_args().reports
    for size, count in ((100, reports), (1_000, reports), (1, reports // 100)):
        for outbox in ("outbox", ""):
            measure(count, size, outbox)


if __name__ == "__main__":
    main()
