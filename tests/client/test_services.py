"""The SDK against the real shuffler and analyzer."""

import os
import socket
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import jwt
import pytest
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.errors import InputError
from rrproto.protocol.sealing import outer_info, report_bytes, report_info, round_label
from rrproto.service.keys import Keys
from rrproto.v1.device_pb2 import RelayedContribution
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.schema import round_keys
from rrproto_analyzer.tasks.ending import request_stop
from rrproto_cli.setup.certificates import Authority, certificate_pem
from rrproto_client import (
    Client,
    ClientConfig,
    Device,
    Reader,
    ReaderConfig,
    RRProtoError,
    UnavailableError,
)
from rrproto_shuffler.schema import chunks, rounds
from tests.client.newer import event_terms
from tests.client.scripted import BLUE, COLOURS, GREEN, RED, eventually, pin_of, terms_of
from tests.client.services import counter, counts, release
from tests.protocol.libraries import decrypt


@pytest.fixture
def config(deployment):
    return ClientConfig.load(deployment.client_config)


@pytest.fixture
def client(config):
    with Client(config) as client:
        yield client


def new_device(config, name):
    return Device(
        analyzer_identities=config.analyzer_identities,
        shuffler_identities=config.shuffler_identities,
        tasks=[pin_of(terms_of(name))],
        state=config.folder / f"{uuid4()}.db",
        max_total_epsilon=100,
    )


def upload(config, name, token, answers, device=None):
    (device or new_device(config, name)).upload(
        name,
        token,
        answers,
        shuffler_address=config.shuffler_address,
        shuffler_authorities=config.shuffler_authorities,
    )


def test_reports_made_straight_after_a_close_count_in_the_next_round(deployment, client):
    deployment.add_task(terms_of("rounds"))
    for number, colour in enumerate(COLOURS):
        client.report_many("rounds", range(20), {"colour": [colour] * 20})
        assert client.flush(60)
        assert deployment.close_round("rounds") == number
    published = [counts(deployment.wait_for_release("rounds", number)) for number in range(3)]
    assert published == [[20, 0, 0], [0, 20, 0], [0, 0, 20]]
    client.report("rounds", "late", RED, round=1)
    assert not client.flush(60)
    assert client.stats()["refused"] == {"round_closed": 1}


def test_one_user_counts_once_whichever_ways_they_report(deployment, config, client):
    deployment.add_task(terms_of("ways"))

    def by_backend(user, answers):
        client.report("ways", user, answers)
        assert client.flush(60)

    def relayed(user, answers):
        client.relay(
            "ways",
            user,
            new_device(config, "ways").seal("ways", client.invitation("ways", 60), answers),
        )
        assert client.flush(60)

    def direct(user, answers):
        upload(config, "ways", client.device_token("ways", user, timeout=60), answers)

    ways = [(by_backend, RED), (relayed, GREEN), (direct, BLUE)]
    for user in range(3):
        for way, answers in ways[user:] + ways[:user]:
            way(user, answers)
    assert counts(release(deployment, "ways")) == [1, 1, 1]


def test_forged_and_replayed_bytes_are_counted_and_spoil_nothing(deployment, config):
    deployment.add_task(terms_of("replay"))
    with Client(config.model_copy(update={"linger_seconds": 600})) as client:
        invitation = client.invitation("replay", 60)
        first, second = (
            new_device(config, "replay").seal("replay", invitation, RED) for _ in range(2)
        )
        forged = RelayedContribution.FromString(first)
        forged.relayed = os.urandom(len(forged.relayed))
        for user, payload in enumerate([first, forged.SerializeToString(), second, first, first]):
            assert client.relay("replay", user, payload)
        assert not client.flush(60)
        assert client.stats()["refused"] == {"bad_outer_seal": 1}
    copies = counter(deployment, "dropped_copies")
    assert counts(release(deployment, "replay")) == [2, 0, 0]
    eventually(lambda: counter(deployment, "dropped_copies") == copies + 2)


def test_expired_forged_and_misdirected_tokens_are_refused_and_counted(deployment, config, client):
    deployment.add_task(terms_of("tokens"))
    token, device = client.device_token("tokens", 1, timeout=60), new_device(config, "tokens")
    claims = jwt.decode(token, options={"verify_signature": False})
    key = Ed25519PrivateKey.from_private_bytes(config.device_key)
    for event, changes, signer in (
        ("refused_expired_jwt", {"exp": int(time.time()) - 600}, key),
        ("refused_wrong_audience", {"aud": "another-service"}, key),
        ("refused_invalid_jwt", {}, Ed25519PrivateKey.generate()),
    ):
        with pytest.raises(InputError, match="does not accept this token"):
            upload(config, "tokens", jwt.encode(claims | changes, signer, "EdDSA"), RED, device)
        eventually(lambda event=event: counter(deployment, event))
    assert device.spent_epsilon == 0

    late = client.device_token("tokens", 3, timeout=60)
    for user_token in (token, token):
        upload(config, "tokens", user_token, BLUE, device)
    upload(config, "tokens", client.device_token("tokens", 2, timeout=60), BLUE)
    assert counts(release(deployment, "tokens")) == [0, 0, 2]
    with pytest.raises(RRProtoError, match="round is over"):
        upload(config, "tokens", late, BLUE)


def test_the_backend_with_every_analyzer_key_can_neither_open_nor_match(deployment, config, client):
    task_id = deployment.add_task(terms_of("hidden"))
    invitation = client.invitation("hidden", 60)
    payloads = [new_device(config, "hidden").seal("hidden", invitation, GREEN) for _ in range(20)]
    for user, payload in enumerate(payloads):
        client.relay("hidden", user, payload)
    assert client.flush(60)
    length = report_bytes(client.task("hidden")[0].terms.questionnaire)

    keys = Keys.load(AnalyzerConfig.load(deployment.analyzer_config))
    own = sa.select(round_keys).where(round_keys.c.task_id == task_id).order_by(round_keys.c.number)
    secrets = [keys.unwrap(row.wrapped_key) for row in deployment.analyzer_db.rows(own)]
    secrets += [keys.wrapping_key, keys.identity.private_bytes_raw()]
    secrets += [config.tag_secret, config.device_key]
    deployment.stop("analyzer")  # so that the batch stays where it can be read
    try:
        deployment.close_round("hidden")
        query = (
            sa.select(chunks.c.reports)
            .join(rounds, rounds.c.id == chunks.c.round_id)
            .where(rounds.c.task_id == task_id)
        )
        (chunk,) = eventually(lambda: deployment.shuffler_db.rows(query))
    finally:
        deployment.start("analyzer")
    batch = [chunk.reports[at : at + length] for at in range(0, len(chunk.reports), length)]
    label = round_label(task_id, 0)

    def opens(ciphertext):
        for key in map(X25519PrivateKey.from_private_bytes, secrets):
            for info in (report_info(label, 0), outer_info(label)):
                try:
                    return decrypt(ciphertext, key, info)
                except InvalidTag:
                    pass
        return None

    assert [opens(report) for report in batch] == [b"\x01"] * 20
    bodies = [RelayedContribution.FromString(payload).relayed for payload in payloads]
    assert not any(opens(part) for body in bodies for part in (body, body[:length]))
    assert not any(opens(body[at : at + length]) for body in bodies[:2] for at in range(49))
    seen = invitation + b"".join(payloads)
    assert not any(report[at : at + 8] in seen for report in batch for at in range(length - 7))
    assert len(set(map(len, payloads))) == 1
    assert counts(deployment.wait_for_release("hidden")) == [0, 20, 0]


def test_a_wrong_token_and_an_unknown_name_are_told_apart(config, client):
    with pytest.raises(InputError, match="no live task 'nothing'"):
        client.task("nothing")
    wrong = Client(config.model_copy(update={"token": "rrs_wrong"}))
    with closing(wrong), pytest.raises(InputError, match="does not accept this token"):
        wrong.task("nothing")


def test_a_sources_token_in_the_environment_never_goes_to_the_analyzer(
    deployment, config, monkeypatch
):
    path = deployment.reader_config
    monkeypatch.setenv("RRPROTO_TOKEN", config.token)
    with pytest.raises(InputError, match="a source's token") as raised:
        Reader.from_config(path)
    assert config.token not in str(raised.value)


def test_a_reader_waits_selects_and_explains(deployment, client, monkeypatch):
    config = ReaderConfig.load(deployment.reader_config)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("https_proxy", f"http://{deployment.address('shuffler')}")  # no proxy
    reader = Reader.from_config(deployment.reader_config)
    deployment.add_task(terms_of("read"))
    assert reader.releases("read") == reader.releases("read", wait=0.3) == []
    client.report_many("read", range(5), {"colour": [COLOURS[2]] * 5})
    assert client.flush(60)
    deployment.close_round("read")
    (published,) = reader.releases("read", wait=100)
    assert published == deployment.wait_for_release("read")
    assert reader.releases("read", round=0, since=datetime(2001, 1, 1, tzinfo=UTC)) == [published]
    assert reader.releases("read", round=1) == reader.releases("read", since="2400-01-01") == []

    def changed(**settings):
        return Reader(config.model_copy(update=settings))

    stranger = certificate_pem(Authority.create("analyzer").certificate).decode()
    for call, message in (
        (lambda: reader.releases("nothing"), "no task 'nothing'"),
        (lambda: reader.releases("../read"), "a task's name"),
        (lambda: reader.releases("read", since="soon"), "since"),
        (lambda: changed(token="wrong").releases("read", wait=600), "does not accept"),
        (lambda: changed(analyzer_authorities=(stranger,)).releases("read"), "not trusted"),
        (lambda: changed(analyzer_authorities=("nonsense",)), "PEM"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UnavailableError, match="cannot reach"):
            changed(results_url=url, deadline_seconds=0.1).releases("read", wait=0.3)


def test_a_backends_and_a_devices_summaries_reach_rounds_that_have_ended(
    deployment, config, tmp_path, monkeypatch
):
    monkeypatch.setattr("rrproto_client.backend.events.periods.SETTLING", 0)
    terms = event_terms(local_epsilon=0.1, rounds=600)
    times = {"period_ms": 2_000, "grace_ms": 3_600_000}
    terms = replace(terms, name="events", schedule=replace(terms.schedule, **times))
    deployment.add_task(terms)
    device = Device(
        analyzer_identities=config.analyzer_identities,
        shuffler_identities=config.shuffler_identities,
        tasks=[pin_of(terms)],
        max_total_epsilon=1,
        state=tmp_path / "state",
    )
    with Client(config.model_copy(update={"tasks": [pin_of(terms)]})) as client:
        for user in range(20):
            client.record("events", user)
        device.record("events", RED)
        eventually(lambda: client.flush(60) and client.stats()["accepted"] == 20)

        def sealed():
            known = device.known_tasks("events")
            return device.seal_summaries(
                "events", client.invitation("events", 60, known_tasks=known)
            )

        payload, *_ = eventually(sealed)
        assert client.deliver("events", "phone", payload, 60) == "stored"
        request_stop(deployment.analyzer_db, "events")
        eventually(lambda: client.deliver("events", uuid4(), payload, 60) == "closed")
