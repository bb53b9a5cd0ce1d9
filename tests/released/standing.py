"""A fixture's standing tasks, decoys and events, which releases have from the second on.

Periods last fifty years, and the first ends while the fixture is written. So whenever it is opened,
round 1 is open and round 0 of the events is in its grace.
"""

import time
from unittest.mock import patch

from rrproto.accounting.budgets import Budget, Renewal
from rrproto.clock import format_time, now_ms
from rrproto.durations import DAY_MS, Duration
from rrproto.service.database.ledger import add_budget
from rrproto_client import ClientConfig, upgrade_store
from rrproto_client.backend.events import periods
from rrproto_relay.durable import DurableClient
from tests.released.fixture import device_of, run

PERIOD_MS = 18_250 * DAY_MS
FIRST_PERIOD_LEFT_MS = 45_000
PEOPLE = 30
QUESTIONS = {
    "standing": """
[[question]]
name = "dark"
type = "boolean"
permanent_epsilon = 3
by = { version = ["5.0"] }

[[question]]
name = "used"
type = "set"
values = ["search", "print"]
""",
    "events": """
[[question]]
name = "crashed"
type = "boolean"
aggregate = "any"
""",
}
TERMS = """
[privacy]
epsilon = 8
decoys = "both"
per = "36500d"
budget = "renewing"

[collection]
min_batch = 30
period = "18250d"
start = {start}
grace = "{grace}"
"""
ANSWERS = {"dark": True, "version": "5.0", "used": ["print"]}


def config_of(deployment):
    """With a store of its own, so that the fixture's other clients leave its events alone."""
    store = deployment.database_urls.get("events", "events.db")
    own = {"store": store, "events": "events", "outbox": None}
    own["max_age_seconds"] = PERIOD_MS / 1000
    return ClientConfig.load(deployment.client_config).model_copy(update=own)


def client_of(deployment):
    return DurableClient(config_of(deployment))


def report(client, users, key):
    client.report_durably("standing", [(user, ANSWERS) for user in users], key)


def write_task_file(folder, name, questions, end_ms, grace="18250d"):
    terms = TERMS.format(start=format_time(end_ms - PERIOD_MS), grace=grace)
    (path := folder / f"{name}.toml").write_text(f'name = "{name}"\n{questions}{terms}')
    return path


def add_tasks(deployment):
    """Return when the first period ends."""
    end_ms = (now_ms() + FIRST_PERIOD_LEFT_MS) // 1000 * 1000
    renewal = Renewal(Duration(ms=2 * PERIOD_MS), end_ms - PERIOD_MS)
    for db in (deployment.analyzer_db, deployment.shuffler_db):
        add_budget(db, "renewing", Budget(24.0, 1e-5, renewal=renewal))
    budgets = ["--budget=default", "--budget=yearly", "--budget=renewing"]
    run(deployment.shuffler_config, "source", "set", "app", *budgets)
    for name, grace in (("standing", "1s"), ("events", "18250d")):
        path = write_task_file(deployment.folder, name, QUESTIONS[name], end_ms, grace)
        deployment.add_task(path)
    return end_ms


def leave_in_flight(deployment, end_ms):
    """Return the standing task's first release. Its revision has the next round open."""
    upgrade_store(config_of(deployment))
    with client_of(deployment) as client:
        report(client, range(PEOPLE), "first")
        client.record_durably(
            "events",
            [(user, each, None, None) for user in range(5) for each in (None, {"crashed": True})],
            "folded",
        )
        assert client.flush(60)
        client.record_durably(
            "events", [(user, None, None, None) for user in range(3, 10)], "logged"
        )
        device_of(deployment).record("events", {"crashed": True})
    revised = deployment.folder / "standing.toml"
    revised.write_text(revised.read_text().replace('"5.0"', '"5.0", "5.1"'))
    run(deployment.analyzer_config, "task", "apply", revised)

    assert now_ms() < end_ms
    time.sleep((end_ms - now_ms()) / 1000)
    published = deployment.wait_for_release("standing")
    with DurableClient(ClientConfig.load(deployment.client_config)) as client:
        report(client, range(PEOPLE), None)
    return published


def sealing_at_once():
    """A client would wait for half of the grace, which is twenty-five years."""
    return patch.object(periods, "SETTLING", 0)


def finish(deployment, from_public_side=0):
    """Send the stored events, and return the release of the revision's round."""
    upgrade_store(config_of(deployment))
    with sealing_at_once(), client_of(deployment) as client:
        assert client.flush(60)
        assert (client.stats()["accepted"], client.stats()["events_dropped"]) == (10, {})
        (summary,) = device_of(deployment).seal_summaries("events", client.invitation("events"))
        assert client.deliver("events", "device", summary, 60) == "stored"
        report(client, range(PEOPLE - 1, PEOPLE + 1), "last")
    deployment.close_round("standing")
    release = deployment.wait_for_release("standing", 1)
    assert release["reports"] == PEOPLE + 1 + from_public_side
    assert (release["invalid"], release["revision"]) == (0, 1)
    return release
