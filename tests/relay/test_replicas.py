"""Three relays on one PostgreSQL, behind a round-robin balancer and killed at random."""

import asyncio
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import pytest
import requests

from rrproto.config import read_toml, split_address
from rrproto_cli.local import LocalDeployment, free_address
from rrproto_client import ClientConfig
from rrproto_client.transport import Transport
from tests.relay.running import Relay, write_config
from tests.services.databases import POSTGRES_URL, fresh_database
from tests.services.rig import LARGE_BUDGET

pytestmark = [
    pytest.mark.skipif(not POSTGRES_URL, reason="`make test-postgres` runs it"),
    pytest.mark.timeout(600),
]

USERS, CRASHED = 300, 90
TASK = """
name = "stability"
privacy = { epsilon = 19, delta = 1e-6, max_local_epsilon = 19 }
collection = { min_batch = 2, period = "30s", grace = "30s" }

[[question]]
name = "crashes"
type = "number"
aggregate = "count"
min = 0
max = 4
bins = 4
"""


@contextmanager
def balancer(addresses):
    """Hands each connection to the next address, whether or not anybody listens there."""
    turns = itertools.cycle(addresses)

    async def pipe(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(65_536):
                writer.write(chunk)
        writer.close()

    async def forward(reader, writer):
        with suppress(OSError):
            answers, requests = await asyncio.open_connection(*split_address(next(turns)))
            await asyncio.gather(pipe(reader, requests), pipe(answers, writer))
        writer.close()

    loop, address = asyncio.new_event_loop(), free_address()
    server = loop.run_until_complete(asyncio.start_server(forward, *split_address(address)))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()


@contextmanager
def killing(relays):
    """Kill one relay after another, and start each again. Yields the list of those killed."""
    done, killed, chance = threading.Event(), [], random.Random(0)

    def kill():
        while not done.wait(chance.uniform(0.1, 1.5)):
            killed.append(chance.choice(relays))
            killed[-1].restart()

    with ThreadPoolExecutor(1) as thread:
        killer = thread.submit(kill)
        try:
            yield killed
        finally:
            done.set()
        killer.result()


def send(front, key, events):
    for _ in range(200):
        with suppress(requests.RequestException):
            response = front.post("events", {"events": events}, task="stability", key=key)
            if response.status_code == 202:
                return
            assert response.status_code == 503, response.text
        time.sleep(0.05)
    pytest.fail("no relay took the events")


def lists_of_events(at):
    """Every user is marked twice, and some crash twice. A user's events are in different lists."""
    marks = [{"user_id": user, "time": at} for user in range(USERS)]
    crashes = [mark | {"values": {"crashes": 1}} for mark in marks[:CRASHED]]
    events = random.Random(0).sample(2 * (marks + crashes), 2 * (USERS + CRASHED))
    return [events[first : first + 20] for first in range(0, len(events), 20)]


def test_each_acknowledged_event_counts_once_and_each_person_is_sealed_once(tmp_path):
    (task := tmp_path / "stability.toml").write_text(TASK)
    with ExitStack() as stack:
        store = stack.enter_context(fresh_database("client"))
        policy = {"min_batch": 2, "max_local_epsilon": 20}
        deployment = stack.enter_context(
            LocalDeployment(budget=LARGE_BUDGET, analyzer={"workers": 1}, shuffler=policy)
        )
        settings = read_toml(deployment.client_config) | {"store": store, "tasks": [str(task)]}
        path = write_config(tmp_path, settings)
        config = ClientConfig.load(path)
        relays = [stack.enter_context(Relay(path, free_address())) for _ in range(3)]
        front = Relay(path, stack.enter_context(balancer([each.address for each in relays])))

        deployment.add_task(task)
        shuffler = Transport(config.shuffler_address, config.shuffler_authorities, config.token)
        stack.callback(shuffler.close)
        current = shuffler.get_round("stability", 60)
        if current.period_end_ms / 1_000 - time.time() < 15:
            time.sleep(max(current.period_end_ms / 1_000 - time.time(), 0) + 1)
            current = shuffler.get_round("stability", 60)
        at = datetime.fromtimestamp(current.period_start_ms / 1_000 + 0.5, UTC).isoformat()

        with killing(relays) as killed:
            for number, events in enumerate(lists_of_events(at)):
                send(front, f"list-{number}", events)
                if number % 3 == 0:  # as if the answer had been lost
                    send(front, f"list-{number}", events)
                time.sleep(0.1)
            release = deployment.wait_for_release("stability", current.number, 300)

    assert len(killed) >= 3
    assert (release["reports"], release["health"]["repeated"]) == (USERS, 0)
    assert (release["health"]["stores"], release["health"]["unfinished_stores"]) == (1, 0)
    assert not release.get("unsupported")
    # A lost event would be in the second bin, and a doubled one in the last.
    counts = [each["count"] for each in release["questions"][0]["estimates"]]
    assert counts == pytest.approx([USERS - CRASHED, 0, CRASHED, 0], abs=1.5)
