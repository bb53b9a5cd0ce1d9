"""What the shuffler stores, and what it refuses."""

from collections import Counter

import pytest

from rrproto.accounting.budgets import Budget
from rrproto.errors import InputError
from rrproto_shuffler.ingest.sources import revoke_source
from rrproto_shuffler.rounds import cleanup
from tests.services.reports import counted, make_terms, refusals, seal_values, upload_of
from tests.services.rig import START_MS


def test_a_repeated_id_gets_its_first_answer_and_stores_nothing(rig):
    task = rig.add_task(make_terms())
    first = upload_of(task, 0, range(10))
    impostor = upload_of(task, 0, range(20, 25))
    impostor.upload_id = first.upload_id
    same_commit = rig.store(first, impostor)
    assert [answer.accepted for answer in same_commit.answers] == [10, 10]
    assert same_commit.events == {"contributions_accepted": 10, "uploads_repeated": 1}
    assert rig.upload(impostor).accepted == 10
    assert counted(rig.release(), task.terms) == Counter(range(10))


def test_a_receipt_outlasts_its_round_and_a_replay_after_it_is_late(rig):
    task = rig.add_task(make_terms(rounds=2))
    request = upload_of(task, 0, range(10))
    rig.upload(request)
    rig.release()
    cleanup.forget_old_rounds(rig.shuffler_db, rig.now + cleanup.RECEIPT_WINDOW_MS)
    assert rig.upload(request).accepted == 10
    assert refusals(rig.upload(upload_of(task, 0, [11]))) == {"ROUND_CLOSED": [0]}
    cleanup.forget_old_rounds(rig.shuffler_db, rig.now + cleanup.RECEIPT_WINDOW_MS + 1)
    assert refusals(rig.upload(request)) == {"ROUND_CLOSED": list(range(10))}


def test_two_sources_may_use_the_same_upload_id(rig):
    task = rig.add_task(make_terms())
    ours, theirs = upload_of(task, 0, range(5)), upload_of(task, 0, range(5, 12))
    theirs.upload_id = ours.upload_id
    rig.upload(ours)
    assert rig.upload(theirs, rig.add_source("other")).accepted == 7


def test_a_wrong_length_is_refused_and_spoils_nothing_beside_it(rig):
    task = rig.add_task(make_terms())
    request = upload_of(task, 0, range(14))
    request.contributions[1].sealed += b"\0"
    request.contributions[2].sealed = request.contributions[2].sealed[:-1]
    request.contributions[5].tag = b"short"
    request.contributions[13].ClearField("sealed")
    stored = rig.store(request)
    assert refusals(stored.answers[0]) == {"WRONG_LENGTH": [1, 2, 5, 13]}
    assert stored.events == {"contributions_accepted": 10, "refused_wrong_length": 4}
    assert counted(rig.release(), task.terms) == Counter(set(range(14)) - {1, 2, 5, 13})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"task_id": bytes(32)}, "UNKNOWN_TASK"),
        ({"task_id": b""}, "UNKNOWN_TASK"),
        ({"round": 1}, "ROUND_NOT_OPEN"),
        ({"round": 2}, "ROUND_CLOSED"),
        ({"round": 2**32 - 1}, "ROUND_CLOSED"),
    ],
)
def test_an_upload_for_no_open_round_is_refused_and_counted(rig, change, reason):
    request = upload_of(rig.add_task(make_terms(rounds=2)), 0, range(2))
    for field, value in change.items():
        setattr(request, field, value)
    stored = rig.store(request)
    assert refusals(stored.answers[0]) == {reason: [0, 1]}
    assert stored.events == {f"refused_{reason.lower()}": 2}


def test_the_same_bytes_are_accepted_once_the_task_starts(rig):
    task = rig.add_task(make_terms(start_ms=START_MS + 5_000))
    request = upload_of(task, 0, [0])
    assert refusals(rig.upload(request)) == {"ROUND_NOT_OPEN": [0]}
    rig.advance(5_000)
    assert rig.upload(request).accepted == 1


def test_a_quota_holds_across_uploads_and_starts_anew_each_round(rig):
    task, small = rig.add_task(make_terms(rounds=2)), rig.add_source("small", quota=12)
    assert rig.upload(upload_of(task, 0, range(10)), small).accepted == 10
    assert refusals(rig.upload(upload_of(task, 0, range(10, 14)), small)) == {"QUOTA_SPENT": [2, 3]}
    assert refusals(rig.upload(upload_of(task, 0, [20]), small)) == {"QUOTA_SPENT": [0]}
    assert rig.release()["reports"] == 12
    assert rig.upload(upload_of(task, 1, range(12)), small).accepted == 12


def test_a_source_reports_only_on_its_own_budget(rig):
    task = rig.add_task(make_terms())
    rig.add_budget("staff", Budget(1.0, 1e-6))
    staff = rig.add_source("intranet", budget="staff")
    assert refusals(rig.upload(upload_of(task, 0, [0]), staff)) == {"WRONG_BUDGET": [0]}


def test_a_revoked_source_stores_nothing_more_and_its_name_is_free(rig):
    task = rig.add_task(make_terms())
    rig.upload(upload_of(task, 0, range(10)))
    with pytest.raises(InputError, match="exists"):
        rig.add_source("app")
    revoke_source(rig.shuffler_db, "app")
    assert rig.upload(upload_of(task, 0, [10])) is None
    assert rig.upload(upload_of(task, 0, [11]), rig.add_source("app")).accepted == 1
    assert counted(rig.release(), task.terms) == Counter([*range(10), 11])


def test_retries_copies_and_second_reports_do_not_fill_min_batch(rig):
    task = rig.add_task(make_terms(period_ms=1_000))
    sealed = seal_values(task, 0, range(9))
    first = upload_of(task, 0, range(9), sealed=sealed)
    rig.upload(first)
    rig.upload(first)
    rig.upload(upload_of(task, 0, range(9), values=range(30, 39)))
    rig.upload(upload_of(task, 0, range(100, 109), sealed=sealed))
    with pytest.raises(InputError, match="has 9 contributors, fewer than its min_batch of 10"):
        rig.close_round()
    rig.advance(5_000)
    rig.settle()
    assert rig.link.delivered == []
    rig.upload(upload_of(task, 0, [9]))
    rig.advance()
    assert rig.cut() == [], "nor do they stand in for the spare contributor of a late round"
    rig.advance(1_000)
    assert rig.cut() == [{"rounds_cut": 1, "dropped_second_reports": 9, "dropped_copies": 9}]
    rig.settle()
    assert counted(rig.releases()[0], task.terms) == Counter(range(10))
