"""Rounds that take summaries of events: each keeps to its period, whatever the others do."""

import pytest

from rrproto.errors import InputError
from rrproto.protocol.durations import DAY_MS as DAY
from rrproto.protocol.signing import verify_outer_key
from rrproto.v1.analyzer_pb2 import BatchHeader
from rrproto_shuffler.ingest import listing
from rrproto_shuffler.status import read_status
from tests.services.databases import stored_bytes
from tests.services.reports import make_terms, refusals, upload_of
from tests.services.rig import START_MS
from tests.services.scripted import ScriptedAnalyzer, of_events, window

HOUR = DAY // 24


@pytest.fixture
def analyzer(rig):
    return ScriptedAnalyzer(rig)


def daily(rounds=9, grace_ms=2 * DAY, start_ms=START_MS):
    return of_events(make_terms(rounds=rounds, period_ms=DAY, start_ms=start_ms, grace_ms=grace_ms))


def listed(analyzer):
    invited = analyzer.invitation()
    return [(each.task_id, each.number) for each in (*invited.earlier, invited.round)]


def test_an_invitation_lists_each_round_that_takes_reports_with_its_period_and_key(rig, analyzer):
    task = analyzer.offer(daily())
    for _ in range(3):
        analyzer.pass_time(DAY + HOUR)
    invited = analyzer.invitation()
    assert invited.now_ms == rig.now
    for number, each in zip((1, 2, 3), (*invited.earlier, invited.round), strict=True):
        start = START_MS + number * DAY
        assert (each.number, each.period_start_ms) == (number, start)
        assert (each.period_end_ms, each.closes_at_ms) == (start + DAY, start + 3 * DAY)
        verify_outer_key(each, [rig.keys.identity.public_key().public_bytes_raw()])
    # No job has run yet, and the round is over all the same.
    rig.now = invited.earlier[0].closes_at_ms
    assert listed(analyzer) == [(task.id, 2), (task.id, 3)]
    assert refusals(rig.upload(upload_of(task, 1, [0]))) == {"ROUND_CLOSED": [0]}
    rig.now = invited.round.closes_at_ms
    assert refusals(rig.upload(upload_of(task, 3, [0]))) == {"ROUND_CLOSED": [0]}


def test_only_the_latest_earlier_rounds_are_listed(analyzer, monkeypatch):
    monkeypatch.setattr(listing, "MAX_EARLIER_ROUNDS", 2)
    task = analyzer.offer(daily(grace_ms=9 * DAY))
    for _ in range(5):
        analyzer.pass_time()
    assert listed(analyzer) == [(task.id, number) for number in (3, 4, 5)]


def test_min_batch_is_tested_only_after_the_grace_and_a_short_round_is_deleted(rig, analyzer):
    task = analyzer.offer(daily(rounds=3))
    for _ in range(2):
        analyzer.pass_time()
    short = upload_of(task, 0, [*range(9), 0, 1])
    assert rig.upload(short).accepted == 11
    analyzer.pass_time()
    analyzer.pass_time(DAY - 1)
    assert rig.upload(upload_of(task, 1, range(10))).accepted == 10
    assert analyzer.headers == [
        BatchHeader(
            task_id=task.id, opened_at_ms=START_MS, closed_at_ms=START_MS + DAY, dropped=True
        )
    ]
    assert short.contributions[0].sealed not in stored_bytes(rig.shuffler_db)
    analyzer.pass_time(DAY + 1)
    assert [(each.dropped, each.contributors) for each in analyzer.headers[1:]] == [
        (False, 10),
        (True, 0),
    ]
    assert analyzer.state(task) == "completed"
    assert read_status(rig.shuffler_db, rig.now)["tasks"][0]["rounds_dropped"] == [0, 2]


def test_the_operator_cannot_close_a_round_before_its_summaries_exist(rig, analyzer):
    analyzer.offer(daily())
    analyzer.report()
    with pytest.raises(InputError, match="cannot be closed early"):
        rig.close_round()


def test_a_task_that_started_earlier_begins_with_the_present_period(analyzer):
    assert "could open no round" in analyzer.refusal(daily(start_ms=START_MS - 9 * DAY))
    task = analyzer.offer(daily(start_ms=START_MS - 5 * DAY - HOUR))
    assert listed(analyzer) == [(task.id, 5)]


def test_after_an_outage_the_periods_that_are_still_in_their_grace_get_their_rounds(rig, analyzer):
    first, second = (analyzer.offer(of_events(window(i, grace_ms=2 * DAY))) for i in range(2))
    rig.now += 4 * DAY + HOUR
    # An admission comes before the job that ends rounds, and must not give up those periods.
    analyzer.offer(of_events(window(2, grace_ms=2 * DAY)))
    for _ in range(3):
        rig.settle()
    assert listed(analyzer) == [(first.id, 2), (second.id, 0), (second.id, 1)]
    assert rig.upload(upload_of(first, 2, range(10))).accepted == 10
    analyzer.pass_time()
    assert analyzer.cut_rounds() == [(first.id, 0), (first.id, 2)]
    assert (analyzer.state(first), list(analyzer.heard[first.id].skipped)) == ("completed", [1])


def test_a_revision_takes_the_next_period_and_leaves_earlier_ones_to_their_task(analyzer):
    old = analyzer.offer(of_events(window(0, grace_ms=2 * DAY)))
    analyzer.pass_time()
    new = analyzer.offer(of_events(window(0, 1, grace_ms=2 * DAY)))
    analyzer.pass_time()
    assert listed(analyzer) == [(old.id, 0), (old.id, 1), (new.id, 2)]
