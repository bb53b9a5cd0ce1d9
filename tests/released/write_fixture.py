"""Write the folder given as the argument, with this version. See README.md."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from rrproto.accounting.budgets import Budget
from rrproto.service.database.ledger import add_budget, balances
from rrproto_cli.local import LocalDeployment
from rrproto_client import Client
from rrproto_shuffler.rounds.deliver import rounds_to_deliver
from tests.released import standing
from tests.released.fixture import PARTIES, Restored, device_of, finish_rounds
from tests.released.postgres import dump_databases
from tests.services.processes import eventually

NOTICE = "# TEST KEYS: these are public. Never use them for anything real.\n"
VALUES = f"type = 'category'\nvalues = {list(range(100))}"
QUESTIONS = {
    "krr": "type = 'boolean'\nmechanism = 'krr'\noptional = true\nby = { team = ['a', 'b'] }",
    "subset": "type = 'category'\nvalues = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\nmechanism = 'subset'",
    "affine": f"{VALUES}\nmechanism = 'subset'",
    "hashing": f"{VALUES}\nmechanism = 'hashing'\nother = 'rest'",
    "oue": "type = 'number'\nmin = 0\nmax = 1\nbins = 2\nmechanism = 'oue'",
    "sue": "type = 'boolean'\nmechanism = 'sue'",
    "matrix": "type = 'boolean'\ndesign = 'warner'\np_truth = 0.75",
    "window": "type = 'number'\nmin = 0\nmax = 1",
    "prefix": "type = 'text'\nmax_bytes = 2",
    "top": "type = 'vector'\ndimension = 3\nmechanism = 'top_coordinates'",
    "sampled": "type = 'vector'\ndimension = 3\nmechanism = 'sampled_coordinate'",
}
SECURE = {"top": "type = 'vector'\ndimension = 3\naggregation = 'secure'"}
TASKS = {
    "survey": (QUESTIONS, "local_epsilon = 16", "rounds = 3\nask = 'all'"),
    "secure": (SECURE, "epsilon = 8", ""),
    "idle": ({"sue": QUESTIONS["sue"]}, "epsilon = 1\nbudget = 'yearly'", "period = '1d'"),
}
ANSWERS = dict.fromkeys(QUESTIONS, 1) | {"team": "a", "prefix": "hi"}
ANSWERS |= dict.fromkeys(["top", "sampled"], (0.5, 0, -0.5))


def write_task_file(folder, name):
    questions, privacy, collection = TASKS[name]
    tables = "".join(f"[[question]]\nname = '{key}'\n{text}\n\n" for key, text in questions.items())
    path = folder / f"{name}.toml"
    path.write_text(
        f"name = '{name}'\n\n{tables}[privacy]\n{privacy}\n\n"
        f"[collection]\nmin_batch = 30\n{collection}\n"
    )
    return path


def report(client, name, users):
    for user in users:
        client.report(name, user, ANSWERS)


def leave_rounds_in_flight(deployment):
    """Round 0 is released, round 1 is cut, and round 2 is open with more reports in an outbox."""
    with Client.from_config(deployment.client_config) as client:
        report(client, "secure", range(30))
        for number in range(3):
            report(client, "survey", range(30))
            assert client.flush(60)
            if number < 2:
                deployment.close_round("survey")
            if number == 0:
                deployment.wait_for_release("survey")
                eventually(lambda: not rounds_to_deliver(deployment.shuffler_db))
                deployment.stop("analyzer")
        device_of(deployment).seal("survey", client.invitation("survey", 60), ANSWERS)
        eventually(lambda: rounds_to_deliver(deployment.shuffler_db))
        deployment.stop("shuffler")
        report(client, "survey", range(30, 40))
        eventually(lambda: client.stats()["in_outbox"] == 10)


def main(fixture):
    fixture.mkdir()
    policy = {"max_local_epsilon": 16, "allow_secure_aggregation": True}
    with LocalDeployment(
        budget=Budget(100.0, 1e-5),
        analyzer={"workers": 1},
        shuffler={"min_batch": 30, **policy},
        client={"outbox": "outbox", "close_seconds": 0, **policy},
    ) as deployment:
        databases = deployment.analyzer_db, deployment.shuffler_db
        for db in databases:
            add_budget(db, "yearly", Budget(10.0, 1e-5, "gaussian"))
        for name in TASKS:
            deployment.add_task(write_task_file(fixture, name))
        first_of_standing = standing.leave_in_flight(deployment, fixture)
        leave_rounds_in_flight(deployment)
        spent = {each.name: each.spent_epsilon for each in balances(deployment.shuffler_db)}
        published = deployment.wait_for_release("survey")
        for db in databases:
            db.close()
        for party in PARTIES:
            shutil.copytree(deployment.folder / party, fixture / party)
    for pattern in ("config.toml", "keys.toml", "tls.key", "authority.pem"):
        for path in fixture.glob(f"*/{pattern}"):
            path.write_text(NOTICE + path.read_text())
    dump_databases(fixture)
    with Restored(fixture) as deployment:
        expected = {"spent": spent, "published": published, "in_flight": finish_rounds(deployment)}
        expected["standing"] = [first_of_standing, standing.finish(deployment)]
    (fixture / "expected.json").write_text(json.dumps(expected) + "\n")
    buf = Path(sys.executable).with_name("buf")
    image = ["--exclude-source-info", "--output", fixture / "contract.binpb"]
    subprocess.run([buf, "build", "proto", *image], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
