"""Rules 39 to 41 in the services: slots from end to end, and a shuffler that forges the rest."""

import json
import logging
import math
import os
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from rrproto.decoys.laws import share_decoys
from rrproto.estimation.frequencies import support_of
from rrproto.protection.decoys import decoy_range
from rrproto.protection.evidence import BatchDecoys, batch_decoys, batch_evidence
from rrproto.protection.slot_reports import slot_reports
from rrproto.protocol.batch import batch_digest, chunk_digest, keyed_hashes
from rrproto.protocol.encryption import encrypt
from rrproto.protocol.sealing import report_info, round_label
from rrproto.randomizing.krr import KaryResponse
from rrproto.seeded import SeededRandomness
from rrproto.service.database import schema as common_tables
from rrproto.service.keys import Keys
from rrproto.v1 import analyzer_pb2 as pb
from rrproto.v1.analyzer_pb2_grpc import AnalyzerServiceStub
from rrproto.v1.shuffler_pb2 import GetRoundRequest
from rrproto_analyzer import schema, status
from rrproto_analyzer.batches import release as releasing
from rrproto_analyzer.batches.noise import batch_randomness
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.results.releases import read_releases
from rrproto_analyzer.tasks.records import read_terms
from rrproto_cli.app import app
from rrproto_cli.local import free_address
from rrproto_client import Client
from tests.decoys.tasks import sharing, yes_no
from tests.services.processes import (
    DEADLINE,
    Backend,
    add_task,
    analyzer_channel,
    eventually,
    running_deployment,
)
from tests.services.rig import START_MS
from tests.services.test_leaks import fetch

QUESTIONS, EACH_FORGED, DECOYS = 45, 3, 80
MECHANISM = KaryResponse.for_epsilon(2, 8)
TABLES = [*schema.metadata.sorted_tables, *common_tables.metadata.sorted_tables]


def slotted(questions, decoys, *, name="poll", rounds=1, epsilon=100.0):
    asked = [(yes_no(f"q{at}"), MECHANISM, 1, 1) for at in range(questions)]
    terms = sharing(asked, decoys)
    return replace(
        terms,
        name=name,
        promise=replace(terms.promise, epsilon=epsilon),
        schedule=replace(terms.schedule, rounds=rounds),
    )


def plaintext(position, says_yes):
    return bytes([0, position, says_yes])


def forged_batch(task, number, plaintexts):
    """The one chunk of a shuffler that has left the protocol, and delivers exactly these."""
    key, seed = task.round_keys[number], os.urandom(32)
    info = report_info(round_label(task.id, number), 0)
    reports = encrypt([(each, info) for each in plaintexts], key)
    ordered = sorted(zip(keyed_hashes(seed, reports), reports, strict=True))
    chunk = b"".join(report for _, report in ordered)
    header = pb.BatchHeader(
        task_id=task.id,
        round=number,
        opened_at_ms=START_MS,
        closed_at_ms=START_MS,
        contributors=len(reports) - decoy_range(task.terms, 0)[0],
        sub_batches=[pb.SubBatch(seed=seed, reports=len(reports))],
        chunk_reports=len(reports),
        digest=batch_digest([chunk_digest(chunk)]),
    )
    return pb.DeliverRequest(header=header, index=0, reports=chunk)


def says_yes(release):
    """Guess whether the person says yes to all, by the question that they picked if it shows."""
    reports = np.array([each["reports"] for each in release])
    shares = np.array([each["estimates"][1]["share"] for each in release])
    # How many more of the analyzer's decoys and the person's one report say yes than no.
    leads = np.round((2 * shares - 1) * reports * support_of(MECHANISM).signal) + EACH_FORGED
    stands_out = reports == reports.max()
    if stands_out.sum() == 1 and len(set(reports[~stands_out])) == 1:
        return leads[stands_out][0] > 0
    return leads.sum() > 0


def excess(false_alarms, hits):
    """At an epsilon of 1 this is at most delta, for any guess."""
    return max(hits - math.e * false_alarms, (1 - false_alarms) - math.e * (1 - hits))


def use_real_counts(monkeypatch):
    """Count a question before the analyzer's draw, as is safe where the bound reveals the pick."""
    sound = BatchDecoys.questions

    def leaking(self, reports, real_reports):
        shared = self.terms.shared_decoys(reports.slot)
        each = zip(reports.counts.values(), shared, sound(self, reports, real_reports), strict=True)
        return [(count - round(law.count * law.chance), noise) for count, law, (_, noise) in each]

    monkeypatch.setattr(BatchDecoys, "pooled", lambda _, reports, own: reports)
    monkeypatch.setattr(BatchDecoys, "questions", leaking)


def excess_of_the_guess(rig, monkeypatch, trials=25):
    """In every round the person says no to all, or yes to all, and the rest is forged."""
    task = rig.add_task(slotted(QUESTIONS, DECOYS, rounds=2 * trials))
    randomness, asked = SeededRandomness(3), task.terms.questionnaire
    monkeypatch.setattr(releasing, "batch_randomness", lambda *given: [randomness] * given[-1])
    forged = [plaintext(at, False) for at in range(QUESTIONS)] * EACH_FORGED
    for number in range(2 * trials):
        answers = {question.name: [bool(number % 2)] for question in asked.questions}
        sent = asked.randomize(answers, 1, b"", randomness).plaintexts.tobytes()
        rig.link.deliver(forged_batch(task, number, [*forged, sent]))
    rig.publish()
    guessed = Counter()
    for release in rig.releases():
        assert release["privacy"]["round_epsilon"] <= 1
        guessed[release["round"] % 2] += says_yes(release["questions"])
    assert guessed[1]
    return excess(guessed[0] / trials, guessed[1] / trials)


def test_a_forging_shuffler_s_guess_stays_within_a_round_s_epsilon(rig, monkeypatch):
    assert excess_of_the_guess(rig, monkeypatch) < 0


def test_it_passes_that_epsilon_once_a_question_s_real_count_is_used(rig, monkeypatch):
    use_real_counts(monkeypatch)
    assert excess_of_the_guess(rig, monkeypatch) > 0.2


# Two worlds with one pooled collection: what the person sent in one, the analyzer drew in the
# other. The bound covers that collection, so whatever is the same in both can add nothing to it.
ONE, OTHER = plaintext(0, True), plaintext(1, False)
WORLDS = [(ONE, [OTHER, plaintext(2, True)]), (OTHER, [ONE, plaintext(2, True)])]
# With a report for a question that the task does not have.
FORGED = [plaintext(at, says_yes) for at in range(3) for says_yes in (0, 0, 1)] + [plaintext(3, 0)]


def analyzers_draw(terms, round_key, header):
    asked = terms.questionnaire
    randomness = batch_randomness(round_key, header, len(asked.questions))
    nothing, decoys = slot_reports(asked, [list]), batch_decoys(terms, [0])
    evidence = batch_evidence(asked, nothing, 0, b"", None, randomness, decoys)
    framed = (asked.framed(at, rows) for at, each in enumerate(evidence) for rows in each._stream())
    return sorted(map(bytes, np.concatenate(list(framed))))


def batch_of_world(db, keys, task, sent, drawn):
    """Seal the batch again until it gets this draw. That takes the round's key, as a test has."""
    this_key = sa.select(schema.round_keys.c.wrapped_key).filter_by(task_id=task.id, number=0)
    round_key = keys.unwrap(db.scalar(this_key))
    tries = (forged_batch(task, 0, [*FORGED, sent]) for _ in range(1_000))
    return next(
        each for each in tries if analyzers_draw(task.terms, round_key, each.header) == drawn
    )


def stored_rows(db):
    return {table: [row._asdict() for row in db.rows(sa.select(table))] for table in TABLES}


def all_that_leaves(rig, caplog, request):
    db, seen = rig.analyzer_db, {"replies": [], "status": [], "metrics": []}
    caplog.clear()
    for step in (lambda: rig.link.receiver.deliver(request), rig.publish, rig.purge):
        step()
        seen["replies"] += [rig.link.finish(request.header), rig.link.sync(pb.SyncRequest())]
        seen["status"] += [rig.status(), status.problems(db, rig.now), status.notes(db, rig.now)]
        seen["metrics"] += [family.samples for family in status.gauges(db, rig.clock)]
    rows = stored_rows(db)
    for row in rows[schema.batches]:
        del row["header_digest"], row["id"]  # the shuffler's own header, and a serial number
    logs = [(record.msg, record.fields) for record in caplog.records if record.name == "rrproto"]
    return seen | {"releases": rig.releases(), "rows": rows, "logs": logs}


@pytest.mark.parametrize("leaking", [False, True])
def test_all_that_the_analyzer_says_or_keeps_follows_from_the_pooled_collection(
    rig, caplog, monkeypatch, leaking
):
    caplog.set_level(logging.DEBUG, "rrproto")
    task, db = rig.add_task(slotted(3, 2, rounds=2)), rig.analyzer_db
    requests = [batch_of_world(db, rig.keys, task, *world) for world in WORLDS]
    if leaking:
        use_real_counts(monkeypatch)
    before, seen = stored_rows(db), []
    for request in requests:
        with db.write() as connection:
            for table, rows in before.items():
                connection.execute(sa.delete(table))
                if rows:
                    connection.execute(sa.insert(table), rows)
        seen.append(all_that_leaves(rig, caplog, request))
    first, second = seen
    assert first["logs"] and [each["invalid"] for each in first["releases"]] == [1]
    differences = {part for part in first if first[part] != second[part]}
    assert differences == ({"releases", "rows"} if leaking else set())


@pytest.mark.parametrize(
    ("count", "picks", "policy", "cause"),
    [
        (80, [1] * 45, {}, None),
        (40, [1] * 45, {}, "the shuffler computes"),
        (80, [1] + [20] * 44, {}, "the shuffler computes"),
        (80, [1] * 45, {"max_decoys": 79}, "max_decoys"),
        (80, [1] * 45, {"max_local_epsilon": 7.9}, "local epsilon is 8"),
    ],
)
def test_the_shuffler_proves_shared_decoys_for_itself(rig, count, picks, policy, cause):
    rig.set_policy(**{"max_decoys": 80, "max_local_epsilon": 8, **policy})
    rig.add_task(replace(slotted(45, 1, epsilon=1.0), decoys=tuple(share_decoys(count, picks))))
    assert rig.status().state == ("refused" if cause else "active")
    assert not cause or cause in rig.status().reason


@pytest.fixture
def deployment():
    """One for each test, since a standing task would go on writing into the next test's log."""
    analyzer = {"metrics_listen": free_address(), "sign_ahead_days": 1e-4}
    with running_deployment(analyzer=analyzer) as running:
        yield running


PEOPLE, TRUTHS = 1_500, [True, False] * 3


def apply(deployment, path, ask, weights):
    questions = "".join(
        f'[[question]]\nname = "m{at}"\ntype = "boolean"\nweight = {weight}\n'
        for at, weight in enumerate(weights)
    )
    path.write_text(
        'name = "often"\nprivacy = { epsilon = 3.0, per = "20s" }\n'
        f'collection = {{ period = "2s", min_batch = {PEOPLE}, ask = {ask} }}\n{questions}'
    )
    config = ["--config", str(deployment.analyzer_config)]
    app(["task", "apply", str(path), *config], standalone_mode=False)


def release_of_revision(deployment, client, revision):
    """Report once in every round, until one is published under the revision."""
    answers = {f"m{at}": [truth] * PEOPLE for at, truth in enumerate(TRUTHS)}
    backend, reported = Backend(deployment), set()

    def look():
        current = backend.call("GetRound", GetRoundRequest(task_name="often")).round
        if (current.task_id, current.number) not in reported:
            reported.add((current.task_id, current.number))
            client.report_many("often", [os.urandom(8).hex() for _ in range(PEOPLE)], answers)
            assert client.flush(DEADLINE)
        releases = read_releases(deployment.analyzer_db, "often")
        published = (each for each in releases if each["state"] == "published")
        return next((each for each in published if each["revision"] == revision), None)

    with backend.channel:
        return eventually(look)


def test_a_weighted_standing_task_runs_and_is_revised_into_other_slots(deployment, tmp_path):
    plans = [(1, [5, 1, 1, 1, 1, 1]), (2, [1, 1, 1, 1, 1, 2])]
    with Client.from_config(deployment.client_config) as client:
        for revision, (ask, weights) in enumerate(plans):
            apply(deployment, tmp_path / "task.toml", ask, weights)
            release = release_of_revision(deployment, client, revision)
            terms = read_terms(deployment.analyzer_db, bytes.fromhex(release["task_id"]))
            asked, privacy = terms.questionnaire, release["privacy"]
            assert asked.sub_batches == ask and not isinstance(asked.layout, str)
            assert np.argmax(asked.pick_chances) == np.argmax(weights)
            assert (release["invalid"], privacy["epsilon"], privacy["promise_met"]) == (0, 3, True)
            assert privacy["local_epsilon"] == asked.local_epsilon <= 8
            for each in zip(release["questions"], asked.pick_chances, TRUTHS, strict=True):
                question, chance, truth = each
                expected = chance * release["reports"]
                assert question["reports"] == pytest.approx(expected, abs=6 * expected**0.5)
                assert (question["estimates"][1]["share"] > 0.5) == truth


def metric_values(deployment):
    text = fetch(deployment, "analyzer", "/metrics").read().decode()
    return Counter(
        {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if not re.search("^process_|_seconds|_created$", sample.name)
        }
    )


def all_that_the_process_says(deployment, stub, task, request):
    """What a batch adds to the log and the metrics, without the task's id and name, or a time."""
    name, logged, before = task.terms.name, deployment.log("analyzer"), metric_values(deployment)
    finish = pb.FinishRequest(header=request.header)
    replies = [stub.Finish(finish, timeout=DEADLINE), stub.Deliver(request, timeout=DEADLINE)]
    release = deployment.wait_for_release(name)
    replies.append(stub.Finish(finish, timeout=DEADLINE))
    published = ("rrproto_events_total", "rounds_published")
    eventually(lambda: metric_values(deployment)[published] > before[published])
    after = metric_values(deployment)
    after.subtract(before)
    changes = sorted((key, value) for key, value in after.items() if value)
    lines = map(json.loads, deployment.log("analyzer").removeprefix(logged).splitlines())
    said = repr([replies, release, changes, [line | {"time": ""} for line in lines]])
    return said.replace(task.id.hex(), "").replace(name, "")


def test_so_do_the_real_analyzer_s_replies_release_log_and_metrics(deployment):
    names = ("first-world", "second-world")
    tasks = [add_task(deployment, slotted(3, 2, name=name, rounds=2)) for name in names]
    keys = Keys.load(AnalyzerConfig.load(deployment.analyzer_config))
    deployment.stop("shuffler")
    with analyzer_channel(deployment) as channel:
        stub, said = AnalyzerServiceStub(channel), []
        for task, world in zip(tasks, WORLDS, strict=True):
            request = batch_of_world(deployment.analyzer_db, keys, task, *world)
            said.append(all_that_the_process_says(deployment, stub, task, request))
    assert "round_published" in said[0] and "'estimates'" in said[0]
    assert said[0] == said[1]
