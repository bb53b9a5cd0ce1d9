"""Rules 16 to 18: the shuffler's decoys, the analyzer's own, and a shuffler that cheats."""

import os
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from rrproto.decoys.laws import CountedDecoys
from rrproto.errors import InputError, RRProtoError
from rrproto.planning.decoys.tables import laplace_table
from rrproto.protocol.batch import batch_digest, chunk_digest, keyed_hashes, split_reports
from rrproto.protocol.sealing import report_bytes
from rrproto.service.database.schema import task_pieces
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer import schema as analyzer_schema
from rrproto_analyzer.tasks.status import task_state
from rrproto_shuffler import schema
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.rounds import cut
from tests.services.processes import add_task
from tests.services.reports import make_terms, seal_values, upload_of
from tests.services.test_noise import back_up, restore, shares

# One shift of this law costs an epsilon of 1.
TABLE = CountedDecoys(laplace_table(1, 1e-12))
CENTRE = len(TABLE.weights) // 2


def decoy_terms(setting="both", values=4, epsilon=100.0, min_batch=1, **options):
    terms = make_terms(values=values, min_batch=min_batch, **options)
    promise = replace(terms.promise, epsilon=epsilon, decoys=setting)
    return replace(terms, promise=promise, decoys=(TABLE,) * len(terms.questionnaire.questions))


def opened(rig):
    """What the analyzer has opened, for each chunk in order."""
    chunks = analyzer_schema.opened_chunks
    return [row.plaintexts for row in rig.analyzer_db.rows(chunks.select().order_by("position"))]


def deliver_round(rig, task, values):
    request = upload_of(task, 0, range(len(values)), values)
    rig.upload(request)
    rig.close_round()
    rig.cut()
    rig.deliver()
    return request


def test_every_value_gets_decoys_of_its_own_in_each_sub_batch(rig):
    task = rig.add_task(decoy_terms(values=64, questions=2))
    deliver_round(rig, task, [7] * 500)
    first, second = (Counter(plaintexts) for plaintexts in opened(rig))
    for counts in (first, second):
        decoys = np.array([counts[value] - 500 * (value == 7) for value in range(64)])
        assert abs(decoys.mean() - CENTRE) < 1
        assert decoys.min() > 0 and len(set(decoys)) > 2
    assert first != second
    rig.publish()
    (release,) = rig.releases()
    assert (release["reports"], release["invalid"]) == (500, 0)
    assert shares(release)[7] == pytest.approx(1, abs=0.2)


def test_nothing_but_the_key_tells_a_decoy_from_a_report(rig):
    task = rig.add_task(decoy_terms())
    request = deliver_round(rig, task, [0] * 100)
    (delivery,) = rig.link.delivered
    batch = split_reports(delivery.reports, report_bytes(task.terms.questionnaire))
    places = [batch.index(each.sealed) / len(batch) for each in request.contributions]
    assert abs(np.mean(places) - 0.5) < 0.15
    assert not rig.shuffler_db.rows(sa.select(schema.arrivals))
    assert not list(rig.scratch.iterdir())
    if rig.shuffler_db.is_sqlite:
        path = Path(rig.shuffler_db.url.database)
        stored = subprocess.check_output(["cat", path, f"{path}-wal"])  # closing one drops locks
        assert not any(each.tag in stored for each in request.contributions)


def test_a_round_whose_signed_task_is_lost_is_not_cut_without_its_decoys(rig):
    rig.upload(upload_of(rig.add_task(decoy_terms()), 0, [0]))
    rig.close_round()
    with rig.shuffler_db.write() as connection:
        connection.execute(sa.delete(task_pieces))
    with pytest.raises(RRProtoError, match="lost or damaged"):
        rig.cut()
    rig.deliver()
    assert not rig.link.delivered


def test_decoys_do_not_fill_min_batch_or_a_quota(rig):
    source = rig.add_source("small", quota=3)
    task = rig.add_task(decoy_terms(min_batch=3))
    rig.upload(upload_of(task, 0, range(2)), source)
    with pytest.raises(InputError, match="min_batch"):
        rig.close_round()
    assert rig.upload(upload_of(task, 0, [2]), source).accepted == 1
    assert rig.release()["reports"] == 3


def test_invalid_reports_never_withhold_a_round(rig):
    task = rig.add_task(decoy_terms(min_batch=10))
    size = report_bytes(task.terms.questionnaire)
    rig.upload(upload_of(task, 0, range(10), sealed=[os.urandom(size) for _ in range(10)]))
    release = rig.release()
    assert (release["state"], release["invalid"]) == ("published", 10)
    assert release["privacy"]["promise_met"]


@pytest.mark.parametrize(
    ("terms", "policy", "cause"),
    [
        (decoy_terms(epsilon=1.9), {}, "the shuffler computes 2"),
        (decoy_terms(), {"max_decoys": 100}, "max_decoys"),
    ],
)
def test_the_shuffler_refuses_by_its_own_sums_and_policy(rig, terms, policy, cause):
    rig.set_policy(**policy)
    rig.add_task(terms)
    assert rig.status().state == "refused"
    assert cause in rig.status().reason


def test_a_default_shuffler_admits_only_what_holds_while_either_service_is_honest(rig):
    def verdict(terms, name, **changes):
        rig.add_task(replace(terms, name=name, promise=replace(terms.promise, **changes)))
        return rig.status(name).state

    rig.set_policy(require_decoys=ShufflerConfig().require_decoys, without_decoys=("listed",))
    crowd = make_terms(min_batch=100_000, promise={"epsilon": 2.0})
    assert verdict(decoy_terms(), "both", decoys="both") == "active"
    assert verdict(make_terms(), "local") == "active"
    assert verdict(decoy_terms(), "one-sided", decoys="shuffler") == "refused"
    assert verdict(crowd, "crowd") == "refused"
    assert "add 'crowd' to without_decoys" in rig.status("crowd").reason
    assert verdict(crowd, "listed") == "active"


def test_a_policy_for_crowds_does_not_bind_a_task_with_decoys(rig):
    rig.set_policy(min_batch=1_000, max_honest_fraction=0.5, require_decoys=True)
    rig.add_task(decoy_terms(epsilon=2.01))
    assert rig.status().state == "active"


def test_a_restored_analyzer_draws_the_same_decoys_and_without_its_key_none(rig):
    deliver_round(rig, rig.add_task(decoy_terms(values=64, rounds=2)), [1, 2, 3])
    backup = back_up(rig.analyzer_db)
    rig.publish()
    first = rig.releases()
    restore(rig.analyzer_db, backup)
    rig.publish()
    assert rig.releases() == first
    restore(rig.analyzer_db, backup | {analyzer_schema.round_keys: []})
    assert rig.publish() == ["withheld"]


def test_workers_seal_decoys_in_the_real_services(deployment, backend):
    task = add_task(deployment, decoy_terms(name="sealed", values=400, close_at=200))
    backend.upload(upload_of(task, 0, range(200), [5] * 200))
    release = deployment.wait_for_release("sealed")
    assert (release["state"], release["reports"], release["invalid"]) == ("published", 200, 0)
    assert np.argmax(shares(release)) == 5


def cheat(rig, task, number, reports, chunk_reports=4_096):
    """Deliver exactly these reports, as a shuffler that has left the protocol could."""
    seed = os.urandom(32)
    ordered = [each for _, each in sorted(zip(keyed_hashes(seed, reports), reports, strict=True))]
    starts = range(0, len(ordered), chunk_reports)
    chunks = [b"".join(ordered[start : start + chunk_reports]) for start in starts]
    header = pb.BatchHeader(
        task_id=task.id,
        round=number,
        contributors=max(len(reports) - 2 * CENTRE, 1),
        sub_batches=[pb.SubBatch(seed=seed, reports=len(reports))],
        chunk_reports=chunk_reports,
        digest=batch_digest(map(chunk_digest, chunks)),
    )
    for index, chunk in enumerate(chunks):
        rig.link.deliver(pb.DeliverRequest(header=header, index=index, reports=chunk))


def fixed_decoys(task, number):
    return seal_values(task, number, [0, 1] * CENTRE)


def test_a_shuffler_cannot_have_a_report_counted_twice(rig):
    task = rig.add_task(decoy_terms(values=2, rounds=2))
    with pytest.raises(InputError, match="strictly increasing"):
        cheat(rig, task, 0, seal_values(task, 0, [1]) * 50 + fixed_decoys(task, 0))
    cheat(rig, task, 1, seal_values(task, 1, [1]) * 5 + fixed_decoys(task, 1), chunk_reports=1)
    assert rig.publish() == ["withheld"]


def test_a_recovered_analyzer_gives_no_round_a_second_draw(rig):
    task = rig.add_task(decoy_terms(values=2, rounds=2))
    backup, reports = back_up(rig.analyzer_db), seal_values(task, 0, [1]) + fixed_decoys(task, 0)
    cheat(rig, task, 0, reports)
    rig.publish()
    assert len(rig.releases()) == 1

    restore(rig.analyzer_db, backup)
    assert rig.restores("analyzer").recover() == ["poll"]
    with pytest.raises(RRProtoError, match="has given this round up"):
        cheat(rig, task, 0, reports)
    rig.sync()
    assert task_state(rig.analyzer_db, "poll") == "recovered"


def test_an_overtaken_attempt_is_gone_before_the_batch_leaves(rig, monkeypatch):
    def after_another_attempt(*arguments):
        monkeypatch.setattr(cut, "_make_batch", lambda *_: False)
        cut.cut_round(rig.shuffler_db, arguments[1], rig.clock, rig.scratch)
        return make_batch(*arguments)

    def attempts():
        return {row.attempt for row in rig.shuffler_db.rows(schema.chunks.select())}

    make_batch, task = cut._make_batch, rig.add_task(decoy_terms())
    rig.upload(upload_of(task, 0, range(20)))
    rig.close_round()
    monkeypatch.setattr(cut, "_make_batch", after_another_attempt)
    rig.cut()
    assert len(attempts()) == 2
    rig.deliver()
    assert len(attempts()) == 1


def test_a_batch_without_its_decoys_is_withheld(rig):
    task = rig.add_task(decoy_terms(values=2))
    cheat(rig, task, 0, seal_values(task, 0, [1]))
    assert rig.publish() == ["withheld"]
    assert "decoys" in rig.releases()[0]["reason"]


@pytest.mark.parametrize(("setting", "least", "most"), [("both", 0.55, 0.89), ("shuffler", 1, 1)])
def test_a_shuffler_that_drops_all_but_one_learns_no_more_than_promised(rig, setting, least, most):
    """A round's epsilon of 1 lets the best guess be right 73% of the time."""
    answers = [0, 1] * 100
    task = rig.add_task(decoy_terms(setting, values=2, rounds=len(answers), epsilon=200.0))
    for number, answer in enumerate(answers):
        cheat(rig, task, number, seal_values(task, number, [answer]) + fixed_decoys(task, number))
    rig.publish()
    releases = sorted(rig.releases(), key=lambda release: release["round"])
    guesses = [np.argmax(shares(release)) for release in releases]
    assert least <= np.mean(np.equal(guesses, answers)) <= most
    privacy = releases[0]["privacy"]
    assert privacy["round_epsilon"] == pytest.approx(1, abs=0.01)
    assert (privacy["epsilon_against_shuffler"] > 200) == (setting == "shuffler")
