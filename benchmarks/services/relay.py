"""The relay's CPU for a report, with its parsing, its keys, its store and its upload.

python -m benchmarks.services.relay [--reports N]
"""

import argparse
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.services import workload
from benchmarks.services.meters import SealFloor, cpu_seconds
from rrproto_cli.local import free_address
from tests.relay.running import RELAY_TOKEN, Relay
from tests.services.processes import eventually, running_deployment

_WARM_UP_REQUESTS = 20


def call_in_turn(relay: Relay, lists: list[range]) -> None:
    with closing(HTTPConnection(relay.address)) as connection:
        for users in lists:
            reports = [{"user_id": f"u{user}", "answers": {"q": str(user % 16)}} for user in users]
            connection.request(
                "POST",
                f"/v1/tasks/{workload.TERMS.name}/reports",
                json.dumps({"reports": reports}).encode(),
                {"Authorization": f"Bearer {RELAY_TOKEN}", "Idempotency-Key": secrets.token_hex()},
            )
            assert json.load(connection.getresponse()) == {"accepted": len(users)}


def send(relay: Relay, users: range, size: int, callers: int) -> None:
    """Return once the shuffler has them all."""
    lists = [users[first : first + size] for first in range(0, len(users), size)]
    with ThreadPoolExecutor(callers) as threads:
        list(threads.map(lambda at: call_in_turn(relay, lists[at::callers]), range(callers)))
    eventually(lambda: relay.metric("accepted_total") == users.stop)


def measure(reports: int, size: int, callers: int) -> str:
    with running_deployment(shuffler={"log_level": "info"}) as deployment:
        workload.add_task(deployment)
        with Relay(deployment.client_config, free_address()) as relay:
            warm = _WARM_UP_REQUESTS * size
            send(relay, range(warm), size, callers)
            with SealFloor() as floor:
                before = cpu_seconds(relay.process.pid)
                send(relay, range(warm, warm + reports), size, callers)
                seconds = (cpu_seconds(relay.process.pid) - before) / reports
    return f"{seconds / floor.seconds:.2f} × one seal of {floor}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=100_000)
    reports = parser.parse_args().reports
    for size, callers in ((100, 1), (100, 8), (1_000, 1), (1, 8)):
        count = min(reports, 2_000 * size)
        print(f"{size:,} a request, {callers} at once: {measure(count, size, callers)}", flush=True)


if __name__ == "__main__":
    main()
