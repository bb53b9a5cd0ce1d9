"""What releases store from format 3 on, beside all that test_released.py covers."""

import shutil
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from rrproto.events import summaries
from rrproto.questions.signature import Bucket
from rrproto_cli.developing.folder import private_identities
from rrproto_client import Client, ClientConfig
from rrproto_client.backend.events import periods, tallies
from rrproto_client.backend.store.connection import Store
from rrproto_client.backend.store.keys import RequestKey
from rrproto_client.device.consent import WithdrawnError
from rrproto_client.device.courier import over_http
from rrproto_client.rounds import Span
from rrproto_relay.durable import DurableClient
from rrproto_shuffler import schema
from rrproto_shuffler.ingest.notices import count_stores
from tests.released import apps, slots, standing
from tests.released.fixture import format_of
from tests.released.test_released import FIXTURES, expected_of, running, unbiased_figures
from tests.services.processes import eventually

pytestmark = pytest.mark.parametrize(
    "fixture", [each for each in FIXTURES if format_of(each) >= 3], ids=lambda path: path.name
)

# The summaries of a person who did `apps.use`, and of one who did nothing.
USED = {
    "version": "5.1",
    "crashed": True,
    "features": ("share",),
    "checkout": ("address", "cart"),
    "crash": Bucket(0x1893A),  # the start of the text's SHA-256
    "startup_ms": 412,
    "searches": 3,
    "minutes": 4,
    "theme": "light",
}
IDLE = dict.fromkeys(USED)
IDLE |= {"version": "5.1", "crashed": False, "features": (), "checkout": (), "searches": 0}


@contextmanager
def summaries_that_are_sealed():
    """No release can show them, since their round's grace lasts fifty years."""
    rows, answers = [], summaries.answers

    def noting(*arguments):
        rows.append(row := answers(*arguments))
        return row

    with patch.object(summaries, "answers", noting), patch.object(periods, "answers", noting):
        yield rows


def figures_of_slots(release):
    """The analyzer's decoys are fixed too, since one batch never gets a second draw (rule 15)."""
    figures = unbiased_figures(release)
    for question in release["questions"]:
        figures += [each["estimate"] for each in question.get("conversions", [])]
        figures += [count for each in question.get("histograms", []) for count in each["counts"]]
        shares = [question.get(name) for name in ("missing", "below_min", "above_max")]
        figures += [each["estimate"] for each in shares if each]
    return figures


def names_in(release):
    (question,) = (each for each in release["questions"] if each["type"] == "signature")
    return {each["value"]: each["names"] for each in question["estimates"] if each.get("names")}


def check_slots_reader_and_export(deployment, first, second):
    assert deployment.wait_for_release("slots", 0) == first
    release = deployment.wait_for_release("slots", 1)
    assert (release["reports"], release["invalid"]) == (slots.PEOPLE, 0)
    assert figures_of_slots(release) == pytest.approx(figures_of_slots(second), abs=1e-5)
    assert names_in(release) == names_in(second)
    assert sorted(name for (name,) in names_in(release).values()) == sorted(slots.CANDIDATES)

    update = slots.export(deployment)
    assert (update["rounds"], update["rounds_added"], update["names_changed"]) == (2, 1, False)
    shares, names = slots.exported(deployment)
    assert names == set(slots.CANDIDATES)
    for question in first["questions"]:
        for each in question.get("overall", question["estimates"]):
            assert shares[question["name"], each["value"]] == each["share"]


def check_request_keys(deployment):
    """Before a client runs, which deletes them once they are a day old."""
    config = standing.config_of(deployment)
    with closing(Store(config)) as store, store.transaction("read") as transaction:
        for scope, key in (("", "standing/first"), ("events", "folded"), ("events", "logged")):
            known = RequestKey.of(scope, key, b"", config.tag_secret)
            assert known.first_round(transaction) is not None


def check_claims_and_uploads(deployment):
    """User 0's report is at the shuffler, and user 35's in the store."""
    with Client.from_config(deployment.client_config) as client:
        for user in (0, 35):
            client.report("survey", user, {})
        client.flush(60)
        eventually(lambda: client.stats()["accepted"] >= 10)
        assert (client.stats()["accepted"], client.stats()["dropped"]) == (10, {"repeat": 2})


def check_stored_events(deployment):
    config = ClientConfig.load(deployment.client_config)
    with (
        standing.sealing_at_once(),
        summaries_that_are_sealed() as rows,
        DurableClient(config) as client,
    ):
        assert client.flush(60)
        assert (client.stats()["accepted"], client.stats()["events_dropped"]) == (apps.USERS, {})
        assert sorted(rows, key=lambda row: row["crashed"]) == [IDLE] + [USED] * (apps.USERS - 1)
        with client.pipeline.store.transaction("read") as transaction:
            assert tallies.read(transaction, "events", Span(0, 2**62)).sealed == len(apps.SEALED)

        # A store that came back with another id, or an earlier counter, would stay unfinished.
        def stores():
            with deployment.shuffler_db.read() as connection:
                first = sa.select(schema.rounds.c.id).filter_by(number=0)
                daily = sa.select(schema.tasks.c.id).filter_by(name="daily")
                round_id = connection.scalar(first.where(schema.rounds.c.task_id.in_(daily)))
                return count_stores(connection, round_id)

        eventually(lambda: stores() == (1, 0))


def check_phones(deployment, url, ledgers):
    """They know only the identities from before both services' rotations."""
    assert apps.ledger_of(deployment, "pending") == ledgers["pending"]
    with pytest.raises(WithdrawnError):
        apps.ledger_of(deployment, "withdrawn")

    def launch(phone, reports):
        """Return the summaries that it seals and the reports that it sends, in one whole pass."""
        requests = []

        def transport(path, body):
            reply = over_http(url + path, body)
            requests.append((reply[0], body and body.hex()))
            return reply

        with summaries_that_are_sealed() as rows, apps.launched(deployment, phone, transport):
            eventually(lambda: len(requests) > reports)
        assert {status for status, _ in requests} == {200}
        return rows, [body for _, body in requests if body]

    rows, sent = launch("unsealed", 1)
    assert (rows, len(sent)) == ([USED], 1)
    assert launch("pending", 1) == ([], ledgers["pending"]["pending"])
    assert launch("withdrawn", 0) == ([], [])
    for phone, then in ledgers.items():
        assert apps.ledger_of(deployment, phone) == then | {"pending": []}


def test_what_every_party_stored_is_used_as_it_was_meant(fixture):
    expected = expected_of(fixture)
    with running(fixture) as deployment:
        check_slots_reader_and_export(deployment, *expected["slots"])
        check_request_keys(deployment)
        check_claims_and_uploads(deployment)
        check_stored_events(deployment)

        assert deployment.shuffler_db.scalar(sa.select(schema.sources.c.public_quota)) == 1234
        assert apps.public_use(deployment) == apps.FORWARDED
        url = deployment.start_public_side()
        eventually(lambda: apps.public_use(deployment) == apps.FORWARDED + apps.WAITING)
        check_phones(deployment, url, expected["phones"])
        standing.finish(deployment, apps.FORWARDED + apps.WAITING)


def test_dev_keeps_its_identities(fixture, tmp_path):
    folder = shutil.copytree(fixture / "dev", tmp_path / "dev")
    assert private_identities(folder) == expected_of(fixture)["dev"]
