"""Write the folder given as the argument, with this version. See README.md."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rrproto.accounting.budgets import Budget
from rrproto.service.database.ledger import add_budget, balances
from rrproto_cli.developing.folder import private_identities
from rrproto_cli.setup.bundles import Bundle
from rrproto_cli.setup.files import editing
from rrproto_cli.trial.processes import free_address
from rrproto_client import Client
from rrproto_client.device.courier import over_http
from rrproto_shuffler.rounds.deliver import rounds_to_deliver
from tests.released import apps, slots, standing
from tests.released.fixture import READER, Deployment, Restored, device_of, finish_rounds, run
from tests.released.postgres import dump_databases, dumped_database
from tests.services.processes import eventually

NOTICE = "# TEST KEYS: these are public. Never use them for anything real.\n"
README = "Every key, token and secret in this folder is for tests, and public. Never edit it.\n"
VALUES = f"type = 'category'\nvalues = {list(range(100))}"
QUESTIONS = {
    # With no blanks and no groups, its figures are supported even among so few people.
    "plain": "type = 'boolean'\noptional = false",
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
    "survey": (QUESTIONS, "local_epsilon = 16\ndecoys = 'off'", "rounds = 3\nask = 'all'"),
    "secure": (SECURE, "epsilon = 8\ndecoys = 'off'", ""),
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
        client.report(name, user, ANSWERS | {"plain": user % 2})


def prepare_rotation(config, *peers):
    run(config, "identity", "prepare")
    path = config.with_name("next-bundle.toml")
    for peer in peers:
        run(peer, "trust", "add", path, "--fingerprint", Bundle.read(path).fingerprint)


def rotate(deployment):
    """The analyzer's rotation is made, and the shuffler's only prepared."""
    analyzer, shuffler = deployment.analyzer_config, deployment.shuffler_config
    prepare_rotation(analyzer, shuffler, deployment.client_config, deployment.folder / READER)
    prepare_rotation(shuffler, analyzer, deployment.client_config)
    run(analyzer, "identity", "activate")
    for role in ("analyzer", "shuffler"):
        deployment.stop(role)
        deployment.start(role)


def add_tasks(deployment, scratch):
    """Return when the first period ends. The app knows only the identities before the rotations."""
    folder = deployment.folder
    (folder / READER).parent.mkdir()
    deployment.reader_config.rename(folder / READER)
    for db in (deployment.analyzer_db, deployment.shuffler_db):
        add_budget(db, "yearly", Budget(10.0, 1e-5, "gaussian"))
    run(deployment.shuffler_config, "source", "set", "app", "--public-quota", 1234)
    for name in TASKS:
        deployment.add_task(write_task_file(folder, name))
    shipped = Path(shutil.copy(deployment.client_config, scratch))
    rotate(deployment)
    slots.add_task(deployment)
    end_ms = standing.add_tasks(deployment)
    deployment.add_task(daily := standing.write_task_file(folder, "daily", apps.QUESTIONS, end_ms))
    apps.generate(deployment, daily, shipped)
    with editing(deployment.client_config) as config:
        config["tasks"] = [f"../{path.name}" for path in sorted(folder.glob("*.toml"))]
    return end_ms


def leave_rounds_in_flight(deployment, fixture):
    """Round 0 is released and exported, round 1 is cut, and the survey's round 2 is open."""
    with Client.from_config(deployment.client_config) as client:
        report(client, "secure", range(30))
        for number in range(2):
            report(client, "survey", range(30))
            slots.report(client)
            assert client.flush(60)
            for name in ("survey", "slots"):
                deployment.close_round(name)
            if number == 0:
                for name in ("survey", "slots"):
                    deployment.wait_for_release(name)
                eventually(lambda: not rounds_to_deliver(deployment.shuffler_db))
                slots.export(deployment)
                with dumped_database(fixture, "export") as url:
                    slots.export(deployment, url)
                deployment.stop("analyzer")
        report(client, "survey", range(30))
        assert client.flush(60)
        device_of(deployment).seal("survey", client.invitation("survey", 60), ANSWERS)
        eventually(lambda: len(rounds_to_deliver(deployment.shuffler_db)) == 2)


def leave_reports_in_store(deployment, url, scratch):
    """The backend's and the public side's, which come once the shuffler is down."""

    def upload(reports):
        for each in reports:
            assert b"stored" in over_http(f"{url}/v1/devices/standing/reports", each)[1]

    from_devices = apps.seal_for_public_side(deployment, url, scratch)
    upload(from_devices[: apps.FORWARDED])
    eventually(lambda: apps.public_use(deployment) == apps.FORWARDED)
    with Client.from_config(deployment.client_config) as client:
        client.invitation("survey", 60)
        deployment.stop("shuffler")
        upload(from_devices[apps.FORWARDED :])
        deployment.stop("relay")
        report(client, "survey", range(30, 40))
        eventually(lambda: client.stats()["in_outbox"] == 10)


def store(fixture, scratch):
    """Copy all that the parties keep, and return what is known of it so far."""
    policy = {"max_local_epsilon": 16, "allow_secure_aggregation": True, "require_decoys": True}
    with Deployment(
        budget=Budget(100.0, 1e-5),
        analyzer={"workers": 1, "results_listen": free_address()},
        shuffler={"min_batch": 30, "without_decoys": ["secure", "survey"], **policy},
        client={"close_seconds": 0, "max_age_seconds": standing.PERIOD_MS / 1000, **policy},
    ) as deployment:
        end_ms = add_tasks(deployment, scratch)
        apps.use_in_first_period(deployment)
        expected = {"standing": [standing.leave_in_flight(deployment, end_ms)]}
        apps.seal_one_name(deployment)
        leave_rounds_in_flight(deployment, fixture)
        url = deployment.start_public_side()
        expected["phones"] = apps.seal_on_phones(deployment, url)
        leave_reports_in_store(deployment, url, scratch)
        expected["spent"] = {
            each.name: each.spent_epsilon for each in balances(deployment.shuffler_db)
        }
        expected["published"] = deployment.wait_for_release("survey")
        expected["slots"] = [deployment.wait_for_release("slots")]
        expected["dev"] = private_identities(deployment.folder / "dev")
        deployment.analyzer_db.close()
        deployment.shuffler_db.close()
        left_out = shutil.ignore_patterns("*.log", ".gitignore")
        shutil.copytree(deployment.folder, fixture, ignore=left_out, dirs_exist_ok=True)
    return expected


def main(fixture):
    fixture.mkdir()
    with TemporaryDirectory() as scratch:
        expected = store(fixture, Path(scratch))
    (fixture / "README.md").write_text(README)
    for pattern in ("config.toml", "keys.toml", "identities.toml", "tls.key", "*authority.pem"):
        for path in fixture.glob(f"*/{pattern}"):
            path.write_text(NOTICE + path.read_text())
    dump_databases(fixture)
    with Restored(fixture) as deployment:
        expected["in_flight"] = finish_rounds(deployment)
        expected["standing"].append(standing.finish(deployment, apps.FORWARDED))
        expected["slots"].append(deployment.wait_for_release("slots", 1))
    (fixture / "expected.json").write_text(json.dumps(expected) + "\n")
    buf = Path(sys.executable).with_name("buf")
    image = ["--exclude-source-info", "--output", fixture / "contract.binpb"]
    subprocess.run([buf, "build", "proto", *image], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
