"""What a release of signatures costs the analyzer, and how often it finds and misleads.

python -m benchmarks.signatures
python -m benchmarks.signatures rates --rounds 20
python -m benchmarks.signatures null --releases 1000

All parts use the planned mechanism and decoys. `cost` and `rates` are for 200,000 people a day and
epsilon 2 for 30 days. `null` has few people and bits, so that it can count false listings.
The cost is that of the worker that makes a release from reports that were already opened.
"""

import argparse
import math
import operator
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scipy.stats import binom, poisson

from rrproto.accounting.budgets import Budget
from rrproto.clock import now_ms
from rrproto.durations import DAY_MS
from rrproto.estimation.questions.signature import SignatureEstimator, bucket_label
from rrproto.estimation.signature_search import (
    FALSE_LISTING_LEVEL,
    POWER,
    EmptyCell,
    find_buckets,
    level_of_one_test,
)
from rrproto.planning import plan_task, read_task_file
from rrproto.planning.forecast import question_forecasts
from rrproto.protection.decoys import draw_decoys
from rrproto.protection.evidence import batch_decoys, batch_evidence
from rrproto.protection.slot_reports import slot_reports
from rrproto.protocol.batch import batch_digest, chunk_digest
from rrproto.protocol.sealing import round_label
from rrproto.questions.signature import bucket_of
from rrproto.seeded import SeededRandomness
from rrproto.service.database import ledger
from rrproto.service.keys import Keys
from rrproto.v1.analyzer_pb2 import BatchHeader, SubBatch
from rrproto_analyzer import schema
from rrproto_analyzer.batches.receive import Receiver
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.results.candidates import Candidates
from rrproto_analyzer.results.releases import select_releases
from rrproto_analyzer.tasks.records import Notes
from rrproto_analyzer.tasks.revising import Plan, commit, propose_addition
from rrproto_shuffler.rounds.cut import CHUNK_REPORTS

PEOPLE, HOLDERS, CANDIDATES = 200_000, 250, 100_000
CRASHING = 0.03
LIMIT_SECONDS, LIMIT_MIB = 30, 300
# A rate fails only if chance would give so bad a one less often than this.
BAD_LUCK = 1e-4
VERSIONS = ["5.0", "5.1", "5.2", "5.3", "5.4", "5.5", "5.6"]
HEAD = f"""name = "crashes"
[privacy]
epsilon = 2.0
per = "30d"
[collection]
period = "1d"
min_batch = {PEOPLE}
[[question]]
name = "crash"
type = "signature"
"""
TASKS = {
    "of its own": HEAD,
    "by 7 versions": HEAD + f"by = {{ version = {{ values = {VERSIONS}, other = false }} }}",
    "beside 9 metrics": HEAD
    + "".join(f'[[question]]\nname = "q{number}"\ntype = "boolean"\n' for number in range(9)),
}
FEW_PEOPLE = 2_000
SMALL = f"""name = "crashes"
[privacy]
epsilon = 4.0
[collection]
min_batch = {FEW_PEOPLE}
ask = 1
[[question]]
name = "crash"
type = "signature"
bits = 8
"""
BY_VERSION = f"by = {{ version = {{ values = {VERSIONS[:4]}, other = false }} }}\n"
METRICS = "".join(f'[[question]]\nname = "q{number}"\ntype = "boolean"\n' for number in range(2))
SMALL_TASKS = {
    "alone": SMALL,
    "by 4 versions": SMALL + BY_VERSION,
    "by 4 versions, with hashing": SMALL + 'mechanism = "hashing"\n' + BY_VERSION,
    "in a shared slot": SMALL + METRICS,
    "by 4 versions, in a shared slot": SMALL + BY_VERSION + METRICS,
}
# A child's own peak, which unlike getrusage's does not start at its parent's.
WORKER = """
import pickle, sys, time, sqlalchemy
from rrproto_analyzer.estimating import estimate_at
release = estimate_at(sqlalchemy.make_url(sys.argv[1]), 1, bytes.fromhex(sys.argv[2]), bytes(32))
print(open("/proc/self/status").read(), time.process_time(), file=sys.stderr)
pickle.dump(release, sys.stdout.buffer)
"""


def trace(number):
    return f"java.lang.IllegalStateException: {number}\n" + "\tat com.example.Notes.save\n" * 20


def planned(folder, text):
    """Return the terms, and the holders that their plan says it takes to be found."""
    (path := folder / "task.toml").write_text(text)
    terms = plan_task(task_file := read_task_file(path))
    return terms, round(question_forecasts(task_file, terms)[0]["least_share_found"] * PEOPLE)


def one_round(terms, holders, label, randomness):
    """Return the strings that people have, and each sub-batch with the shuffler's decoys."""
    strings = list(map(trace, range(max(round(CRASHING * PEOPLE / holders), 1))))
    crashes = [each for each in strings for _ in range(holders)]
    answers = {
        "crash": crashes + [None] * (PEOPLE - len(crashes)),
        "version": [VERSIONS[person % len(VERSIONS)] for person in range(PEOPLE)],
    }
    return strings, with_decoys(terms, answers, PEOPLE, label, randomness)


def with_decoys(terms, answers, people, label, randomness):
    sent = terms.questionnaire.randomize(answers, people, label, randomness).plaintexts
    return [
        np.concatenate([sent[:, slot], *draw_decoys(terms, slot, label, randomness)])
        for slot in range(terms.questionnaire.sub_batches)
    ]


def evidence_of(terms, sub_batches, people, randomness):
    """Return the signature's, with the analyzer's own decoys."""
    asked = terms.questionnaire
    slots = slot_reports(asked, [[each].copy for each in sub_batches])
    draws, decoys = [randomness] * len(asked.questions), batch_decoys(terms, [people] * len(slots))
    return batch_evidence(asked, slots, people, b"", None, draws, decoys)[0]


def store_opened(db, task_id, sub_batches):
    chunks = [
        plaintexts[start : start + CHUNK_REPORTS].tobytes()
        for plaintexts in sub_batches
        for start in range(0, len(plaintexts), CHUNK_REPORTS)
    ]
    rows = [
        {"batch_id": 1, "position": at, "digest": chunk_digest(chunk), "plaintexts": chunk}
        | dict.fromkeys(("first_hash", "last_hash"), at.to_bytes(16))
        for at, chunk in enumerate(chunks)
    ]
    with db.write() as connection:
        connection.execute(sa.insert(schema.opened_chunks), rows)
    return BatchHeader(
        task_id=task_id,
        contributors=PEOPLE,
        sub_batches=[SubBatch(reports=len(each), seed=bytes(32)) for each in sub_batches],
        chunk_reports=CHUNK_REPORTS,
        digest=batch_digest(row["digest"] for row in rows),
    )


def cost(folder, title):
    terms, holders = planned(folder, TASKS[title])
    config = AnalyzerConfig(folder=folder, database_url="sqlite:///analyzer.db")
    with schema.SCHEMA.open(config) as db:
        ledger.add_budget(db, "default", Budget(10, 1e-4))
        keys, now = Keys(Ed25519PrivateKey.generate(), os.urandom(32)), now_ms()
        task = commit(db, keys, propose_addition(db, Plan(terms, Notes()), now), now).tasks[0]
        adding = seconds_of(Candidates(db, "crashes", "crash").add, map(trace, range(CANDIDATES)))
        _, sub_batches = one_round(terms, holders, round_label(task.id, 0), SeededRandomness(0))
        header = store_opened(db, task.id, sub_batches)
        Receiver(db, keys, operator.call, lambda: now + 2 * DAY_MS).finish(header)  # the charge
        header = header.SerializeToString().hex()
        ran = subprocess.run(
            [sys.executable, "-c", WORKER, str(db.url), header], capture_output=True
        )
        status = ran.stderr.decode()
        assert ran.returncode == 0, status
        release = pickle.loads(ran.stdout)
        assert release.state == "published", release.outline
        place = {"task_id": task.id, "number": 0}
        with db.write() as connection:
            row = {**place, "closed_at_ms": now, "document": release.outline}
            connection.execute(sa.insert(schema.releases), row)
            for position, compressed in enumerate(release.compressed_pieces):
                row = {**place, "position": position, "compressed": compressed}
                connection.execute(sa.insert(schema.release_pieces), row)
        seconds, mib = float(status.split()[-1]), int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10
        stored = len(release.outline) + sum(map(len, release.compressed_pieces))
        print(
            f"{title}: a release takes {seconds:.1f} CPU-s and {mib} MiB, and is stored in "
            f"{stored / 1e6:.1f} MB. Adding {CANDIDATES:,} candidates takes {adding:.1f} CPU-s."
        )
        for called, number in (("among others", None), ("alone", 0)):
            began = time.process_time()
            size = sum(map(len, select_releases(db, "crashes", round_number=number).json_text()))
            print(f"  read {called}: {size / 1e6:.1f} MB, {time.process_time() - began:.1f} CPU-s")
    return seconds < LIMIT_SECONDS and mib < LIMIT_MIB


def seconds_of(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def rates(folder, title, rounds):
    """Few rounds cannot show one false listing in 100, so nearer tails are checked too."""
    terms, needed = planned(folder, TASKS[title])
    holders, asked = HOLDERS if title == "of its own" else needed, terms.questionnaire
    question, mechanism = asked.questions[0], asked.mechanisms[0]
    cells = np.arange(mechanism.cells).reshape(question.group_count, -1)[:, : question.buckets]
    level = level_of_one_test(question.buckets, question.group_count)
    nearer = dict.fromkeys((10_000, 1_000, 100), 0)  # times the level
    randomness, found, planted, misleading = SeededRandomness(1), 0, 0, 0
    for _ in range(rounds):
        strings, sub_batches = one_round(terms, holders, b"", randomness)
        evidence = evidence_of(terms, sub_batches, PEOPLE, randomness)
        counts, _ = evidence.counts(mechanism)
        listed = find_buckets(mechanism, evidence, counts, cells).buckets
        held = np.zeros(question.buckets, dtype=np.bool_)
        held[[bucket_of(each, question.bits) for each in strings]] = True
        found, planted = found + listed[held].sum(), planted + held.sum()
        misleading += listed[~held].any()
        empty = EmptyCell.of(mechanism, evidence.pooled_reports(), evidence.decoys.most)
        for times in nearer:
            nearer[times] += (counts[cells[:, ~held]] >= empty.least_unlikely(level * times)).sum()
    most = {times: rounds * cells.size * level * times for times in nearer}
    print(
        f"{title}: the plan asks for {needed:,} holders. Of {planted} signatures with {holders:,}, "
        f"{found} were found. {misleading} of {rounds} releases listed a bucket that nobody has."
    )
    for times, count in nearer.items():
        print(f"  empty cells past {times:,} times the level: {count}, of {math.ceil(most[times])}")
    chances = [
        binom.cdf(found, planted, POWER),
        binom.sf(misleading - 1, rounds, FALSE_LISTING_LEVEL),
        *(poisson.sf(count - 1, most[times]) for times, count in nearer.items()),
    ]
    return min(chances) > BAD_LUCK


def null(folder, title, releases):
    """Count whole releases that find an empty bucket, while a third of the people have a crash."""
    (path := folder / "task.toml").write_text(SMALL_TASKS[title])
    terms = plan_task(read_task_file(path))
    asked, randomness = terms.questionnaire, SeededRandomness(2)
    answers = {
        "crash": [None if person % 3 else trace(0) for person in range(FEW_PEOPLE)],
        "version": [VERSIONS[person % 4] for person in range(FEW_PEOPLE)],
    }
    question, mechanism = asked.questions[0], asked.mechanisms[0]
    held = bucket_label(bucket_of(trace(0), question.bits), question.bits)
    is_shared = len(asked.questions) > 1
    assert not is_shared or terms.shared_decoys(asked.slots[0])
    found = misleading = 0
    for _ in range(releases):
        sub_batches = with_decoys(terms, answers, FEW_PEOPLE, b"", randomness)
        evidence = evidence_of(terms, sub_batches, FEW_PEOPLE, randomness)
        figures = SignatureEstimator(question).estimate(mechanism, evidence)
        entries = figures.get("overall", figures["estimates"])
        listed = {each["value"] for each in entries if each.get("found")}
        found, misleading = found + (held in listed), misleading + bool(listed - {held})
    print(
        f"{title} ({mechanism.name}): {misleading} of {releases:,} releases listed a bucket that "
        f"nobody has, and {found:,} the one that people have."
    )
    return found > 0 and binom.sf(misleading - 1, releases, FALSE_LISTING_LEVEL) > BAD_LUCK


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["cost", "rates", "null"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--releases", type=int, default=300)
    arguments = parser.parse_args()
    parts = {"cost": cost, "rates": partial(rates, rounds=arguments.rounds)}
    parts["null"] = partial(null, releases=arguments.releases)
    missed = []
    for part in [arguments.part] if arguments.part else parts:
        for title in SMALL_TASKS if part == "null" else TASKS:
            with tempfile.TemporaryDirectory() as folder:
                missed += [f"{part}, {title}"] * (not parts[part](Path(folder), title))
    sys.exit(f"Past the limits: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
