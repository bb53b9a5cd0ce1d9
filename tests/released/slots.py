"""A fixture's task with slots, and its candidates, reader and export, from format 3 on."""

import json

import sqlalchemy as sa

from rrproto_cli.exporting import tables
from rrproto_cli.exporting.destination import connect, read_url
from tests.released.fixture import READER, run

PEOPLE = 200
CANDIDATES = ["KeyError < cart.total", "Überlauf < 東京.pay", "Fixed < long.ago"]
TASK = """name = "slots"

[[question]]
name = "checkout"
type = "funnel"
steps = ["cart", "address", "paid"]

[[question]]
name = "crash"
type = "signature"
weight = 2

[[question]]
name = "startup_ms"
type = "number"
min = 10
max = 60000
scale = "log"

[[question]]
name = "plan"
type = "category"
values = ["free", "paid"]

[[question]]
name = "dark"
type = "boolean"
by = { version = ["5.0", "5.1"] }

[privacy]
epsilon = 16

[collection]
min_batch = 200
rounds = 2
ask = 2
"""


def add_task(deployment):
    (path := deployment.folder / "slots.toml").write_text(TASK)
    deployment.add_task(path)
    (known := deployment.folder / "known.txt").write_text("\n".join(CANDIDATES), "utf-8")
    run(deployment.analyzer_config, "signatures", "add", "slots", "crash", known)
    known.unlink()


def report(client):
    """With absent and unlisted answers, and numbers on both sides of the range."""
    for user in range(PEOPLE):
        answers = {
            "checkout": ("cart", "cart", "address", "paid")[user % 4],
            "crash": (*CANDIDATES[:2], "Unknown < elsewhere", None)[user % 4],
            "startup_ms": (1, 90, 412, 3_000, 1e6)[user % 5],
            "plan": ("free", "paid", "trial", None)[user % 4],
            "dark": user % 3 == 0,
            "version": ("5.0", "5.1")[user % 2],
        }
        client.report("slots", user, answers)


def export(deployment, to=None):
    """Run it as the reader, and return what it says."""
    arguments = "export", "slots", "--to", to or _exported_to(deployment), "--json"
    return json.loads(run(deployment.folder / READER, *arguments))


def exported(deployment):
    """The first round's shares by question and value, and the signatures' names."""
    overall, rounds = tables.overall.c, tables.rounds
    shares = sa.select(overall.question, overall.value, overall.estimate).where(
        overall.round_id.in_(sa.select(rounds.c.round_id).filter_by(round=0)),
        overall.statistic == "share",
    )
    with connect(read_url(_exported_to(deployment))) as database, database.read() as connection:
        return (
            {(question, value): share for question, value, share in connection.execute(shares)},
            set(connection.scalars(sa.select(tables.signatures.c.names))),
        )


def _exported_to(deployment):
    return deployment.database_urls.get("export", str(deployment.folder / "reader" / "export.db"))
