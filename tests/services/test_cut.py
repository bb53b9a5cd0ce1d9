"""Deduplication, permutation and sampling, and that a round is cut once."""

import os
import random
from collections import Counter

import numpy as np
import pytest
import sqlalchemy as sa
from scipy import stats

from rrproto.errors import RRProtoError
from rrproto.protocol.batch import keyed_hashes, split_reports
from rrproto.randomness import CERTAIN
from rrproto_shuffler import schema
from rrproto_shuffler.rounds import buckets, contributions, cut
from tests.services.databases import stored_bytes
from tests.services.reports import counted, make_terms, upload_of

REPORT_BYTES = 49


@pytest.fixture
def many_buckets(monkeypatch):
    """Make a few thousand reports take the path of many millions."""
    monkeypatch.setattr(contributions, "SLAB_BYTES", 10_000)
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 8_000)
    monkeypatch.setattr(cut, "CHUNK_REPORTS", 100)


def upload_noise(rig, task, count):
    """The shuffler cannot tell noise from reports, and noise is quick to make."""
    sealed = [os.urandom(REPORT_BYTES * task.terms.questionnaire.sub_batches) for _ in range(count)]
    for start in range(0, count, 500):
        users = range(start, min(start + 500, count))
        rig.upload(upload_of(task, 0, users, sealed=sealed[start : start + 500]))
    return sealed


def delivered_sub_batches(rig):
    rig.close_round()
    rig.cut()
    rig.deliver()
    header = rig.link.delivered[0].header
    reports = split_reports(b"".join(each.reports for each in rig.link.delivered), REPORT_BYTES)
    edges = np.cumsum([0, *(sub_batch.reports for sub_batch in header.sub_batches)])
    assert edges[-1] == len(reports)
    return header, [reports[edges[i] : edges[i + 1]] for i in range(len(header.sub_batches))]


def test_the_cut_keeps_what_a_plain_reading_of_the_rule_keeps(rig, many_buckets):
    draw = random.Random(1)
    task = rig.add_task(make_terms(questions=2))
    pool = [draw.randbytes(REPORT_BYTES) for _ in range(9_000)]
    sent = [(draw.randrange(2_500), draw.sample(pool, 2)) for _ in range(3_000)]
    for start in range(0, len(sent), 77):
        users, pairs = zip(*sent[start : start + 77], strict=True)
        rig.upload(upload_of(task, 0, users, sealed=[b"".join(pair) for pair in pairs]))
    users_seen, reports_seen, kept = set(), set(), []
    for user, pair in sent:
        if user not in users_seen:
            users_seen.add(user)
            if reports_seen.isdisjoint(pair):
                kept.append(pair)
            reports_seen.update(pair)
    header, sub_batches = delivered_sub_batches(rig)
    assert header.contributors == len(kept) < len(users_seen)
    for number, reports in enumerate(sub_batches):
        assert sorted(reports) == sorted(pair[number] for pair in kept)
        hashes = keyed_hashes(header.sub_batches[number].seed, reports)
        assert hashes == sorted(hashes)


def test_a_position_in_the_batch_is_independent_of_arrival_and_of_other_sub_batches(
    rig, many_buckets
):
    count = 4_000
    sealed = upload_noise(rig, rig.add_task(make_terms(questions=2)), count)
    _, (first, second) = delivered_sub_batches(rig)
    place = {report: index for reports in (first, second) for index, report in enumerate(reports)}
    arrival = np.arange(count)
    in_first = np.array([place[body[:REPORT_BYTES]] for body in sealed])
    in_second = np.array([place[body[REPORT_BYTES:]] for body in sealed])
    for one, other in [(arrival, in_first), (arrival, in_second), (in_first, in_second)]:
        # Coarse position, then order among neighbours. Each check fails once in 10^8 runs.
        table = np.histogram2d(one, other, bins=8)[0]
        assert stats.chi2_contingency(table).pvalue > 1e-8
        rises = np.count_nonzero(np.diff(other[np.argsort(one)]) > 0)
        assert abs(rises - count / 2) < 6 * np.sqrt(count / 12)


def test_the_same_reports_get_another_order_each_time(rig):
    orders, sealed = [], [os.urandom(REPORT_BYTES) for _ in range(30)]
    for _ in range(2):
        rig.upload(upload_of(rig.add_task(make_terms()), 0, range(30), sealed=sealed))
        rig.link.delivered.clear()
        orders.append(delivered_sub_batches(rig)[1])
        rig.settle()
    assert orders[0] != orders[1]


def test_each_sub_batch_has_its_own_sampling_draw_after_the_check_of_min_batch(rig):
    terms = make_terms(questions=2, min_batch=2_000, promise={"sample_weight": CERTAIN // 4})
    sealed = upload_noise(rig, rig.add_task(terms), 2_000)
    header, sub_batches = delivered_sub_batches(rig)
    first, second = map(set, sub_batches)
    kept = Counter((body[:REPORT_BYTES] in first, body[REPORT_BYTES:] in second) for body in sealed)
    observed = [kept[True, True], kept[True, False], kept[False, True], kept[False, False]]
    assert header.contributors == 2_000
    assert stats.chisquare(observed, [125, 375, 375, 1_125]).pvalue > 1e-8


def test_of_two_attempts_at_once_exactly_one_becomes_the_batch(rig, monkeypatch):
    task = rig.add_task(make_terms(rounds=2))
    rig.upload(upload_of(task, 0, range(20)))
    rig.close_round()
    make_batch = cut._make_batch

    def let_a_rival_finish_first(*arguments):
        monkeypatch.setattr(cut, "_make_batch", make_batch)
        assert rig.cut()[0]["rounds_cut"] == 1
        return make_batch(*arguments)

    monkeypatch.setattr(cut, "_make_batch", let_a_rival_finish_first)
    assert rig.cut() == [{}]
    attempts = sa.select(schema.chunks.c.attempt)
    assert len(rig.shuffler_db.rows(attempts)) == 2
    rig.purge()
    assert len(rig.shuffler_db.rows(attempts)) == 1
    rig.settle()
    assert counted(rig.releases()[0], task.terms) == Counter(range(20))


def test_a_frozen_round_that_lost_reports_is_not_cut(rig):
    task = rig.add_task(make_terms())
    rig.upload(upload_of(task, 0, range(5)))
    rig.upload(upload_of(task, 0, range(5, 10)))
    rig.close_round()
    rig.shuffler_db.delete_step(sa.delete(schema.arrivals).where(schema.arrivals.c.first == 5))
    with pytest.raises(RRProtoError, match="lost stored reports"):
        rig.cut()
    rig.deliver()
    assert rig.link.delivered == []


def test_tags_go_with_the_cut_and_reports_and_keys_with_the_release(rig):
    task = rig.add_task(make_terms())
    request = upload_of(task, 0, range(10))
    rig.upload(request)
    report = request.contributions[4]
    (key,) = rig.analyzer_db.row(sa.text("SELECT wrapped_key FROM round_keys"))
    assert report.tag in stored_bytes(rig.shuffler_db) and key in stored_bytes(rig.analyzer_db)
    assert rig.keys.unwrap(key) not in stored_bytes(rig.analyzer_db)
    rig.close_round()
    rig.cut()
    rig.purge()
    assert report.tag not in stored_bytes(rig.shuffler_db)
    assert report.sealed in stored_bytes(rig.shuffler_db)
    rig.deliver()
    (plaintexts,) = rig.analyzer_db.row(sa.text("SELECT plaintexts FROM opened_chunks"))
    rig.settle()
    assert report.sealed not in stored_bytes(rig.shuffler_db)
    assert key not in stored_bytes(rig.analyzer_db)
    assert plaintexts not in stored_bytes(rig.analyzer_db)
    assert list(rig.scratch.iterdir()) == []
