"""Rule 24: what the relay acknowledged is in its store, and a retry counts once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import grpc
import pytest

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


def test_reports_outlast_an_outage_and_the_relays_death(shuffler, start):
    task, relay = shuffler.serve(), start()
    assert relay.report(["first"], RED).status_code == 202
    eventually(lambda: shuffler.stored)
    shuffler.stop()
    assert relay.report(range(100), GREEN).status_code == 202
    assert relay.report(range(100, 150), BLUE).status_code == 202
    assert relay.metric("unsent") == 150 and relay.metric("unsent_age_seconds") > 0
    assert relay.call("GET", "/readyz").ok
    relay.restart()
    response = relay.report(["unknown round"], BLUE)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    assert response.json()["status"] == "retry"
    relay.kill()

    shuffler.start()
    relay.start()
    eventually(lambda: len(tags(shuffler)) == 151)
    assert Counter(shuffler.received(task)) == {(0, 0): 1, (0, 1): 100, (0, 2): 50}
    eventually(lambda: relay.metric("unsent") == relay.metric("unsent_age_seconds") == 0)


@pytest.mark.parametrize("key", [None, "one"])
def test_an_upload_that_was_refused_is_not_acknowledged_on_a_retry(shuffler, start, key):
    shuffler.serve(with_decoys(terms_of()))
    shuffler.before["Upload"] = refusing(*[shuffler_pb2.REFUSAL_REASON_QUOTA_SPENT] * 3)
    relay = start()
    relay.report(range(3), RED, key=key)  # 202 only if the refusal takes seconds to come
    eventually(lambda: relay.metric("unsent") == 0)
    relay.restart()
    response = relay.report(range(3), RED, key=key)
    assert (response.status_code, "quota" in response.json()["error"]) == (503, True)


def test_an_upload_that_fails_is_resent_with_the_same_bytes(shuffler, start):
    task, relay = shuffler.serve(), start()
    shuffler.fail("Upload", grpc.StatusCode.UNAVAILABLE)
    assert relay.report(range(3), RED).status_code == 202
    eventually(lambda: shuffler.requests("Upload"))
    relay.kill()
    shuffler.before.clear()
    relay.start()
    assert relay.report(range(3), BLUE).status_code == 202
    assert eventually(lambda: shuffler.received(task)) == [(0, 0)] * 3
    assert len({each.SerializeToString() for each in shuffler.requests("Upload")}) == 1


def test_a_key_with_another_body_is_refused(shuffler, start, tmp_path):
    shuffler.serve(terms_of("other"))
    relay = start(tasks=[write_event_pin(tmp_path)])
    reports = [relay.report([user], RED, task="other", key="one") for user in (1, 2, 1)]
    assert [each.status_code for each in reports] == [202, 422, 202]
    shuffler.stop()
    events = [relay.post("events", {"events": [{"user_id": u}]}, key="two") for u in (1, 2, 1)]
    shuffler.start()
    assert [each.status_code for each in events] == [202, 422, 202]
    eventually(lambda: relay.metric("unsent") == 0)
    assert len(tags(shuffler)) == 1


def test_a_repeat_changes_nothing_after_a_restart_and_in_the_next_round(shuffler, start):
    task, relay = shuffler.serve(), start()
    assert relay.report(range(5), RED, key="one").status_code == 202
    next_round(task, relay, keep_earlier=False)
    assert relay.report(range(5), RED, key="one").status_code == 202
    assert relay.report(range(2), BLUE, key="two").status_code == 202
    eventually(lambda: relay.metric("unsent") == 0)
    assert shuffler.received(task) == [(0, 0)] * 5 + [(1, 2)] * 2


@pytest.mark.parametrize("then", ["open", "in grace"])
def test_a_request_that_was_cut_off_counts_in_no_other_round(shuffler, start, then):
    task, relay = shuffler.serve(), start()
    arrived, let_go = hold_uploads(shuffler)
    with ThreadPoolExecutor() as threads:
        threads.submit(relay.report, range(5), RED, key="one")
        assert arrived.wait(60)
        if then == "open":
            relay.restart()
        else:
            next_round(task, relay, keep_earlier=True)
        let_go.set()

    assert relay.report(range(5), RED, key="one").status_code == 202
    eventually(lambda: relay.metric("unsent") == 0)
    assert shuffler.received(task) == [(0, 0)] * 5


def test_tries_that_come_at_once_are_sealed_once(shuffler, start):
    task, relay = shuffler.serve(), start()
    with ThreadPoolExecutor(8) as threads:
        tries = [threads.submit(relay.report, range(50), RED, key="one") for _ in range(8)]
    assert {each.result().status_code for each in tries} == {202}
    eventually(lambda: relay.metric("unsent") == 0)
    assert shuffler.received(task) == [(0, 0)] * 50


def test_with_decoys_a_retry_without_a_key_is_not_drawn_again(shuffler, start):
    task, relay = shuffler.serve(with_decoys(terms_of())), start()
    assert [relay.report(range(5), RED).status_code for _ in range(2)] == [202, 202]
    eventually(lambda: relay.metric("unsent") == 0)
    assert shuffler.received(task) == [(0, 0)] * 5


def test_events_outlast_an_outage_and_the_relays_death_and_count_once(shuffler, start, tmp_path):
    def record(key, colour, minute):
        at = datetime.fromtimestamp(start_ms / 1_000 + 60 * minute, UTC).isoformat()
        events = [{"user_id": user, "values": colour} for user in (1, 3)]
        events = [each | {"time": at} for each in [*events, {"user_id": 1}, {"user_id": 2}]]
        assert relay.post("events", {"events": events}, key=key).status_code == 202

    hour_ms = 3_600_000
    start_ms = now_ms() - 100 * 60_000  # so that over half of the grace has passed
    shuffler.stop()
    relay = start(tasks=[write_event_pin(tmp_path)])
    record("one", GREEN, 2)
    record("two", RED, 1)  # the later to come, but not the last
    relay.restart()
    record("two", RED, 1)
    assert relay.metric("recorded_total") == 0
    relay.kill()

    terms = colour_terms(aggregate="last", optional=True)
    times = {"start_ms": start_ms, "period_ms": hour_ms, "grace_ms": hour_ms}
    task = shuffler.serve(replace(terms, schedule=replace(terms.schedule, **times)))
    task.earlier, task.number, shuffler.clock = [task.round()], 1, now_ms
    shuffler.start()
    relay.start()
    eventually(lambda: len(tags(shuffler)) == 2)  # user 3 has no mark
    assert sorted(shuffler.received(task)) == [(0, 1), (0, 3)]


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
