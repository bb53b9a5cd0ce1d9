"""Rule 24: what the relay acknowledged is on a disk, and a retry counts once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import pytest
import requests

from rrproto.clock import now_ms
from rrproto.v1 import shuffler_pb2
from tests.client.newer import colour_terms, with_decoys, write_event_pin
from tests.client.scripted import BLUE, GREEN, RED, eventually, refusing, terms_of


def hold_uploads(shuffler):
    """Return events for an upload's arrival, and for letting it go on."""
    arrived, let_go = threading.Event(), threading.Event()
    shuffler.before["Upload"] = lambda *_: arrived.set() or (let_go.wait(60) and None)
    return arrived, let_go


def tags(shuffler):
    return Counter(each.tag for upload in shuffler.stored.values() for each in upload.contributions)


def next_round(task, relay, keep_earlier):
    task.earlier = [task.round()] if keep_earlier else []
    task.number += 1
    relay.restart()


def test_without_an_outbox_only_what_the_shuffler_has_is_acknowledged(shuffler, start):
    task, relay = shuffler.serve(), start(deadline_seconds=2)
    response = relay.report(range(100), GREEN)
    assert (response.status_code, response.json()) == (202, {"accepted": 100})
    assert shuffler.received(task) == [(0, 1)] * 100

    shuffler.stop()
    response = relay.report(["late"], BLUE)
    shuffler.start()
    assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    assert response.json()["status"] == "retry"


def test_an_outbox_outlasts_an_outage_and_the_relays_death(shuffler, start):
    task, relay = shuffler.serve(), start(outbox="outbox")
    assert relay.report(["first"], RED).status_code == 202
    eventually(lambda: shuffler.stored)
    shuffler.stop()
    assert relay.report(range(100), GREEN).status_code == 202
    assert relay.report(range(100, 150), BLUE).status_code == 202
    relay.restart()
    assert relay.report(["unknown round"], BLUE).status_code == 503
    relay.kill()

    shuffler.start()
    relay.start()
    eventually(lambda: len(tags(shuffler)) == 151)
    assert Counter(shuffler.received(task)) == {(0, 0): 1, (0, 1): 100, (0, 2): 50}


@pytest.mark.parametrize("code", ["INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAVAILABLE"])
def test_an_upload_that_is_refused_is_not_acknowledged(shuffler, start, code):
    shuffler.serve()
    shuffler.fail("Upload", grpc.StatusCode[code])
    assert start(deadline_seconds=1).report(range(3), RED).status_code == 503


@pytest.mark.parametrize("terms", [terms_of(), with_decoys(terms_of())], ids=["plain", "decoys"])
def test_reports_past_the_quota_are_never_acknowledged(shuffler, start, terms):
    shuffler.serve(terms)
    shuffler.before["Upload"] = refusing(*[shuffler_pb2.REFUSAL_REASON_QUOTA_SPENT] * 3)
    relay = start()
    for _ in range(2):
        response = relay.report(range(3), RED)
        assert response.status_code == 503
        assert "quota" in response.json()["error"]


def test_a_repeat_changes_nothing_after_a_restart_and_in_the_next_round(shuffler, start):
    task, relay = shuffler.serve(), start()
    assert relay.report(range(5), RED, key="one").status_code == 202
    next_round(task, relay, keep_earlier=False)
    assert relay.report(range(5), RED, key="one").status_code == 202
    assert relay.report(range(2), BLUE, key="two").status_code == 202
    assert shuffler.received(task) == [(0, 0)] * 5 + [(1, 2)] * 2


@pytest.mark.parametrize(("then", "status"), [("open", 202), ("in grace", 409), ("closed", 409)])
def test_a_request_that_was_cut_off_counts_in_no_other_round(shuffler, start, then, status):
    task, relay = shuffler.serve(), start()
    arrived, let_go = hold_uploads(shuffler)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(relay.report, range(5), RED, key="one")
        assert arrived.wait(60)
        if then == "open":
            relay.restart()
        else:
            next_round(task, relay, keep_earlier=then == "in grace")
        let_go.set()
    assert isinstance(first.exception(), requests.ConnectionError)

    assert relay.report(range(5), RED, key="one").status_code == status
    assert set(eventually(lambda: shuffler.received(task))) == {(0, 0)}
    assert len(tags(shuffler)) == 5


def test_a_repeat_that_overtakes_its_first_try_draws_nothing(shuffler, start):
    task, relay = shuffler.serve(), start()
    arrived, let_go = hold_uploads(shuffler)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(relay.report, range(5), RED, key="one")
        assert arrived.wait(60)
        assert relay.report(range(5), RED, key="one").status_code == 503
        let_go.set()
    assert first.result().status_code == 202
    assert shuffler.received(task) == [(0, 0)] * 5


def test_with_decoys_a_retry_without_a_key_is_not_drawn_again(shuffler, start):
    task, relay = shuffler.serve(with_decoys(terms_of())), start()
    assert [relay.report(range(5), RED).status_code for _ in range(2)] == [202, 202]
    assert shuffler.received(task) == [(0, 0)] * 5


def test_events_outlast_an_outage_and_the_relays_death_and_count_once(shuffler, start, tmp_path):
    def record(key, colour):
        events = [{"user_id": 1, "values": colour}, {"user_id": 2}]
        assert relay.post("events", {"events": events}, key=key).status_code == 202

    shuffler.stop()
    relay = start(tasks=[write_event_pin(tmp_path)])
    record("one", RED)
    record("two", GREEN)
    relay.restart()
    record("one", RED)  # were it stored again, the last colour would be red
    relay.kill()

    terms, hour_ms = colour_terms(aggregate="last", optional=True), 3_600_000
    times = {"start_ms": now_ms() - hour_ms, "period_ms": hour_ms, "grace_ms": hour_ms}
    task = shuffler.serve(replace(terms, schedule=replace(terms.schedule, **times)))
    task.earlier, task.number, shuffler.clock = [task.round()], 1, now_ms
    shuffler.start()
    relay.start()
    assert sorted(eventually(lambda: shuffler.received(task))) == [(0, 1), (0, 3)]


def test_a_stop_finishes_the_requests_under_way(shuffler, start):
    task, relay = shuffler.serve(), start()
    arrived, let_go = hold_uploads(shuffler)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(relay.report, range(5), RED)
        assert arrived.wait(60)
        relay.process.terminate()
        eventually(lambda: "stopping" in relay.log())
        let_go.set()
    assert (response.result().status_code, relay.process.wait(60)) == (202, 0)
    assert shuffler.received(task) == [(0, 0)] * 5


def test_a_relay_that_is_turned_off_calls_nobody(shuffler, start):
    shuffler.serve()
    assert start(enabled=False).report(range(5), RED).status_code == 202
    assert shuffler.calls == []
