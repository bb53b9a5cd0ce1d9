"""The operators' commands, on a running deployment."""

import json

import pytest

from rrproto.errors import RRProtoError
from rrproto_cli.app import app
from tests.services.processes import add_task, eventually
from tests.services.reports import make_terms, upload_of

TASK_FILE = """
name = "{name}"

[[question]]
name = "smokes"
type = "boolean"

[privacy]
epsilon = 1.0
delta = 1e-6
budget = "{budget}"

[collection]
min_batch = 1000
"""


@pytest.fixture
def rrproto(deployment, capsys):
    def run(role, *arguments):
        config = getattr(deployment, f"{role}_config")
        app([*map(str, arguments), "--config", str(config)], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def task_file(tmp_path):
    def write(name, budget="default"):
        path = tmp_path / f"{name}.toml"
        path.write_text(TASK_FILE.format(name=name, budget=budget))
        return path

    return write


def test_a_task_is_added_listed_explained_and_stopped(rrproto, task_file):
    assert "habits: active" in rrproto("analyzer", "task", "add", task_file("habits"))
    assert "habits" in rrproto("analyzer", "task", "list")
    status = rrproto("analyzer", "task", "status", "habits", "--json")
    assert "rrproto round close" in status["explanation"] and "1,000" in status["explanation"]
    assert (status["epsilon"], status["problems"]) == (1.0, [])
    assert "reserved" in rrproto("shuffler", "ledger")
    assert "habits: stopped" in rrproto("analyzer", "task", "stop", "habits")
    ledgers = [rrproto(role, "ledger", "--json") for role in ("analyzer", "shuffler")]
    assert ledgers[0] == ledgers[1]
    charges = ledgers[0]["budgets"][0]["charges"]
    assert [each["state"] for each in charges if each["task"] == "habits"] == ["returned"]


def test_adding_a_task_warns_if_expiry_would_discard_its_last_round(deployment, task_file, capsys):
    path = task_file("short")
    path.write_text(path.read_text() + 'period = "1d"\nrounds = 2\nexpires = "2d"\n')
    config = str(deployment.analyzer_config)
    app(["task", "add", str(path), "--config", config], standalone_mode=False)
    assert "expires too soon" in " ".join(capsys.readouterr().err.split())


def test_a_budget_is_needed_in_both_ledgers(rrproto, task_file):
    path, budget = task_file("staff-poll", "staff"), ("staff", "--epsilon", 1, "--delta", 1e-6)
    with pytest.raises(RRProtoError, match=r"^there is no budget named 'staff'"):
        rrproto("analyzer", "task", "add", path)
    rrproto("analyzer", "budget", "add", *budget)
    with pytest.raises(RRProtoError, match=r"the shuffler refused .* no budget named 'staff'"):
        rrproto("analyzer", "task", "add", path)
    rrproto("shuffler", "budget", "add", *budget)
    assert rrproto("analyzer", "task", "add", path, "--json")["state"] == "active"


def test_a_round_closes_only_at_min_batch_and_status_says_why(rrproto, deployment, backend):
    task = add_task(deployment, make_terms())
    token = rrproto("shuffler", "source", "add", "shop", "--quota", 10).strip()
    backend.upload(upload_of(task, 0, range(9)), token=token)
    with pytest.raises(RRProtoError, match="has 9 contributors"):
        rrproto("shuffler", "round", "close", "poll")
    assert "9 received, from 9 contributors" in rrproto("shuffler", "status")
    backend.upload(upload_of(task, 0, range(9, 12)), token=token)
    assert rrproto("shuffler", "round", "close", "poll", "--json") == {"task": "poll", "round": 0}
    eventually(
        lambda: rrproto("shuffler", "status", "--json")["counters"].get("refused_quota_spent")
    )
    rrproto("shuffler", "source", "revoke", "shop")
    listing = rrproto("shuffler", "source", "list")
    assert "revoked" in listing and token not in listing


@pytest.mark.parametrize(
    ("role", "arguments", "words"),
    [
        ("client", ("ledger",), "not a service's config"),
        ("client", ("source", "add", "mine"), "not the shuffler's config"),
        ("shuffler", ("task", "list"), "not the analyzer's config"),
        ("analyzer", ("task", "status", "absent"), "no task named 'absent'"),
        ("shuffler", ("round", "close", "absent"), "no task named 'absent' has an open round"),
        ("shuffler", ("source", "add", "a b"), "a source's name is"),
        ("shuffler", ("source", "add", "x", "--device-key", "zz"), "hexadecimal"),
        ("shuffler", ("budget", "add", "x", "--epsilon", "nan", "--delta", 1e-6), "epsilon"),
    ],
)
def test_a_mistake_names_its_cause(rrproto, role, arguments, words):
    with pytest.raises(RRProtoError, match=words):
        rrproto(role, *arguments)


def test_a_task_stays_pending_while_the_shuffler_is_away(rrproto, deployment, task_file):
    deployment.stop("shuffler")
    assert "early: pending" in rrproto("analyzer", "task", "add", task_file("early"), "--wait", 0)
    assert "current" in rrproto("shuffler", "db", "upgrade")
    deployment.start("shuffler")
    eventually(lambda: "early: active" in rrproto("analyzer", "task", "status", "early"))
    assert "early" in rrproto("shuffler", "shuffler", "recover")
    eventually(lambda: "early: recovered" in rrproto("analyzer", "task", "status", "early"))
