"""Two replicas of each service on PostgreSQL, under steady uploads, through fault after fault."""

import json
import time
from collections import Counter

import pytest

from deploy.tests.stack import docker, running_stack
from rrproto.planning import plan_task, read_task_file
from rrproto_shuffler.rounds.cut import CHUNK_REPORTS
from tests.deploy.manual import ROOT
from tests.services.reports import counted

pytestmark = pytest.mark.timeout(3600)

ANALYZERS, SHUFFLERS = ("analyzer", "analyzer-2"), ("shuffler", "shuffler-2")
PERIOD_SECONDS = 3
# Against a sync every 2 seconds, and a lease and a keepalive of 10.
CUT_SECONDS = 25
STEADY = f"""
name = "steady"
privacy = {{ local_epsilon = 8, delta = 1e-6, budget = "chaos" }}
collection = {{ min_batch = 100, rounds = 300, period = "{PERIOD_SECONDS}s", grace = "1s" }}

[[question]]
name = "who"
type = "category"
mechanism = "krr"
optional = false
other = false
values = {json.dumps([str(value) for value in range(1_000)])}
"""
WIDE = """
name = "wide"
privacy = { epsilon = 1.0, delta = 1e-6 }
collection = { min_batch = 32768, close_at = 32768 }
question = [{ name = "yes", type = "boolean", optional = false }]
"""
REPORT = """
import json
from rrproto_client import Client

with Client.from_config("/data/config.toml") as client:
    client.task("wide", 60)
    for user in range(32768):
        client.report("wide", user_id=user, answers={"yes": True})
    print(json.dumps(client.flush(120)))
"""
METRICS = """
from urllib.request import urlopen
print(urlopen("http://127.0.0.1:9464/metrics").read().decode())
"""


@pytest.fixture(scope="module")
def stack():
    with running_stack("replicas", isolated=True) as running:
        yield running


def events(stack, replica, event):
    """This process's own count."""
    prefix = f'rrproto_events_total{{event="{event}"}} '
    lines = stack.run(replica, "python", "-c", METRICS).splitlines()
    return sum(float(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))


def sql(stack, *statements):
    commands = (f"--command={statement}" for statement in statements)
    return stack.run("analyzer-db", "psql", "--username=rrproto", "-At", *commands)


def released(stack):
    return int(sql(stack, "SELECT count(*) FROM releases"))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)


def wait_for_another_release(stack):
    before = released(stack)
    wait_until(lambda: released(stack) > before)


def restart(stack, service):
    docker("restart", stack.container(service))
    wait_until(lambda: stack.inspect(service)["State"]["Health"]["Status"] == "healthy")


def cause_faults(stack):
    wait_for_another_release(stack)
    assert all(events(stack, replica, "contributions_accepted") for replica in SHUFFLERS)
    for replica in ("shuffler", "analyzer-2"):
        docker("kill", stack.container(replica))
        wait_for_another_release(stack)
        restart(stack, replica)
    for database in ("shuffler-db", "analyzer-db"):
        docker("kill", stack.container(database))
        restart(stack, database)
        wait_for_another_release(stack)

    network = f"{stack.project}_delivery"
    for replica in ANALYZERS:
        docker("network", "disconnect", network, stack.container(replica))
    time.sleep(5)  # a batch that had arrived is still published
    before = released(stack)
    time.sleep(CUT_SECONDS - 5)
    assert released(stack) == before
    assert "cannot reach the analyzer" in str(stack.rrproto("shuffler", "status")["problems"])
    for replica in ANALYZERS:
        docker("network", "connect", "--alias", "analyzer", network, stack.container(replica))
    wait_for_another_release(stack)

    for service in (*SHUFFLERS, *ANALYZERS, "shuffler-db", "analyzer-db"):
        restart(stack, service)
    wait_for_another_release(stack)


def test_one_batch_spreads_over_both_analyzers(stack):
    sql(
        stack,
        "CREATE TABLE stored_by (batch bigint, replica inet DEFAULT inet_client_addr())",
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO stored_by VALUES (NEW.batch_id); RETURN NULL; END'",
        "CREATE TRIGGER note AFTER INSERT ON opened_chunks FOR EACH ROW EXECUTE FUNCTION note()",
    )
    stack.add_task(WIDE)
    assert stack.client_python(REPORT) is True
    (release,) = stack.rrproto("analyzer", "results", "wide", "--wait", "120")["releases"]
    assert release["reports"] == 32_768
    largest = "SELECT batch FROM stored_by GROUP BY batch ORDER BY count(*) DESC LIMIT 1"
    by_replica = f"SELECT count(*) FROM stored_by WHERE batch = ({largest}) GROUP BY replica"
    chunks = sql(stack, by_replica).split()
    assert len(chunks) == 2
    assert sum(map(int, chunks)) == 32_768 // CHUNK_REPORTS + 1  # decoys begin one more


def test_each_acknowledged_contributor_counts_once_through_every_fault(stack, tmp_path):
    for service in ("analyzer", "shuffler"):
        stack.run(service, "rrproto", "budget", "add", "chaos", "--epsilon=2400", "--delta=1e-3")
    token = stack.rrproto("shuffler", "source", "add", "steady", "--budget", "chaos")["token"]
    stack.add_task(STEADY)
    uploader = f"{stack.project}-uploader"
    stack.compose(
        *("run", "--detach", "--name", uploader, "-e", f"TOKEN={token}", "--entrypoint", "python"),
        *("-v", f"{ROOT}/deploy/tests/uploader.py:/test/uploader.py:ro"),
        *("-v", f"{ROOT}/tests/services/reports.py:/test/reports.py:ro"),
        *("client", "/test/uploader.py"),
    )
    try:
        cause_faults(stack)
        docker("exec", uploader, "touch", "/tmp/stop")
        assert docker("wait", uploader).strip() == "0"
        outcome = json.loads(docker("logs", uploader))
    finally:
        docker("rm", "--force", uploader)

    last = outcome["last_round"]
    stack.rrproto("analyzer", "results", "steady", "--round", str(last), "--wait", "120")
    stack.run("analyzer", "rrproto", "task", "stop", "steady")

    def charge(service):
        (budget,) = (
            each for each in stack.rrproto(service, "ledger")["budgets"] if each["name"] == "chaos"
        )
        return budget

    wait_until(lambda: charge("analyzer")["charges"][0]["state"] == "final")
    assert charge("analyzer") == charge("shuffler")
    (entry,) = charge("analyzer")["charges"]
    assert entry["rounds_cut"] == entry["rounds_held"] == last + 1

    (tmp_path / "task.toml").write_text(STEADY)
    terms = plan_task(read_task_file(tmp_path / "task.toml"))
    releases = stack.rrproto("analyzer", "results", "steady")["releases"]
    assert [release["round"] for release in releases] == list(range(last + 1))
    for release in releases:
        acknowledged = outcome["acknowledged"][str(release["round"])]
        assert (release["state"], release["reports"]) == ("published", len(acknowledged))
        assert counted(release, terms) == Counter(acknowledged)
    assert outcome["retries"] > 0
    total = sum(release["reports"] for release in releases)
    print(f"{len(releases)} rounds, {total:,} contributors, {outcome['retries']} calls repeated")
