"""Events: folded by period, sealed once after it, whichever processes live or die."""

import asyncio
import errno
import json
import signal
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from pathlib import Path

import grpc
import numpy as np
import pytest
from rrproto_client.backend.files import FileLock

from rrproto.errors import InputError
from rrproto.protocol.durations import DAY_MS
from rrproto.protocol.sealing import contributor_tag, round_label
from rrproto_client import AsyncClient, Client, UnavailableError
from rrproto_client.backend import sealing
from rrproto_client.backend.durable import DurableClient
from rrproto_client.backend.recording import log, recorder, summaries
from rrproto_client.events import event_json
from tests.client.newer import EVENT_PIN, START_MS, daily, event_terms, standing, with_decoys
from tests.client.scripted import BLUE, COLOURS, GREEN, RED, TAG_SECRET, eventually, pin_of

NONE = 3

# Records at a given time, or sends at one, and kills itself at the n-th call of a method.
PROCESS = """
import json, os, signal, sys
from rrproto_client import Client, ClientConfig
from rrproto_client.backend import clock, sealing
from rrproto_client.backend.recording import summaries
from tests.client.newer import EVENT_PIN
settings, time_ms, method = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
clock.now_ms = clock.monotonic_ms = lambda: time_ms
settings["tasks"] = [EVENT_PIN]
sealing._LARGEST_UPLOAD = 10
die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
if method == "record":
    client = Client(ClientConfig(**settings))
    client.record("poll", "parent")
    child = os.fork()
    for user in range(30):
        client.record("poll", user, {"colour": "planted-blue"} if child else None)
    if child:
        os.wait()
    die()
work = getattr(summaries.Summaries, method)
setattr(summaries.Summaries, method, lambda *given: die(work(*given)))
Client(ClientConfig(**settings)).flush(60)
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "events"


@pytest.fixture
def start(connect, folder, clock):
    pins = [EVENT_PIN, replace(EVENT_PIN, name="absent")]
    return lambda tasks=pins, **settings: connect(events=folder, tasks=tasks, **settings)


@pytest.fixture
def task(shuffler):
    return shuffler.serve(standing(with_decoys(event_terms()), grace_ms=DAY_MS))


def next_day(task, clock):
    task.earlier = [task.round()]
    task.number += 1
    clock.set(task.number)


def tags(shuffler):
    return [each.tag for upload in shuffler.stored.values() for each in upload.contributions]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("*/*"))


def test_a_summary_spans_clients_and_goes_once_after_its_period(
    shuffler, start, task, clock, folder
):
    first, second = start(), AsyncClient(start())
    for client, event in [(first, RED), (second, GREEN), (first, BLUE), (second, None)]:
        clock.ms += 1
        client.record("poll", "planted user", event)
    second.record("poll", "only active")
    assert first.close(60) and not shuffler.stored and b"planted user" in on_disk(folder)
    next_day(task, clock)
    second.record("poll", "today", RED)
    assert asyncio.run(second.flush(60)) and start().flush(60)
    assert sorted(shuffler.received(task)) == [(0, 2), (0, NONE)]
    assert b"planted user" not in on_disk(folder)
    assert folder.stat().st_mode & 0o077 == 0
    clock.set(0)
    second.record("poll", "planted user", RED)
    clock.set(1, hour=23)
    (third := start()).flush(60)
    assert eventually(
        lambda: third.stats()["events_dropped"] or second.stats()["events_dropped"]
    ) == {"late": 1}
    assert len(tags(shuffler)) == 2


def test_a_restarted_client_sends_with_no_call_made(shuffler, start, task, clock):
    with start() as client:
        client.record("poll", 1, GREEN)
    next_day(task, clock)
    start()
    assert eventually(lambda: shuffler.received(task)) == [(0, 1)]


def test_events_cause_no_call(shuffler, start, task, monkeypatch):
    monkeypatch.setattr(recorder, "_LONGEST_RETRY_SECONDS", 600)
    client = start()
    client.record("poll", 0)
    assert client.flush(60)
    calls = len(shuffler.calls)
    for user in range(3_000):
        client.record("poll", user, RED)
    assert client.flush(60) and len(shuffler.calls) == calls
    assert client.stats()["recorded"] == 3_001


@pytest.mark.parametrize("name", ["poll", "absent"])
def test_a_backlog_causes_no_more_calls_than_one_event(
    shuffler, start, task, clock, folder, monkeypatch, name
):
    monkeypatch.setattr(recorder, "_LONGEST_RETRY_SECONDS", 600)
    monkeypatch.setattr(log, "_BATCH_BYTES", 4_000)

    def calls_to_fold(events):
        clock.set(0)
        left_behind = log.EventLog(folder / f"task-{name.encode().hex()}", 2**20, clock)
        for _ in range(events):
            left_behind.append(f'null,"user",{event_json(RED)}')
        left_behind.rotate()
        clock.set(0 if name == "poll" else 8, hour=2)
        calls = len(shuffler.calls)
        with start():
            assert eventually(lambda: not list(folder.glob("*/*.log")))
        return len(shuffler.calls) - calls

    assert calls_to_fold(1) == calls_to_fold(1_000)


def test_waiting_for_another_process_s_backlog_causes_no_call(shuffler, start, task, folder):
    client = start()
    client.record("poll", 1, RED)
    with closing(FileLock(folder / f"task-{b'poll'.hex()}" / "summaries")):
        assert not client.flush(3)
    assert client.flush(60) and len(shuffler.requests("GetRound")) == 1


def test_many_batches_fold_in_order_and_leave_in_a_random_one(
    shuffler, start, task, clock, monkeypatch
):
    monkeypatch.setattr(log, "_BATCH_BYTES", 4_000)
    monkeypatch.setattr(summaries, "_LEAST_FOLDING_BYTES", 30)
    monkeypatch.setattr(sealing, "_LARGEST_UPLOAD", 70)
    clients = [start() for _ in range(3)]
    for turn in range(3):
        for user in range(300):
            clock.ms += 1
            clients[(user + turn) % 3].record("poll", user, {"colour": COLOURS[(user + turn) % 3]})
    for client in clients:
        client.close(0)
    next_day(task, clock)
    assert start().flush(120)
    users = {contributor_tag(TAG_SECRET, round_label(task.id, 0), str(n)): n for n in range(300)}
    order = [users[tag] for tag in tags(shuffler)]
    assert sorted(order) == list(range(300))
    assert [value for _, value in shuffler.received(task)] == [(user + 2) % 3 for user in order]
    assert abs(np.corrcoef(order, range(300))[0, 1]) < 0.35


def test_a_process_killed_at_any_step_counts_each_summary_once(
    shuffler, start, task, clock, folder
):
    def run(method):
        settings = json.dumps(shuffler.settings(events=str(folder)))
        command = [sys.executable, "-c", PROCESS, settings, str(clock.ms), method]
        assert (
            subprocess.run(command, cwd=Path(__file__).parents[2], timeout=120).returncode
            == -signal.SIGKILL
        )

    run("record")
    next_day(task, clock)
    for method in ("set_offsets", "exchange", "remove_first_upload"):
        run(method)
    assert start().flush(60)
    assert len(set(tags(shuffler))) == 31
    assert Counter(shuffler.received(task)) == {(0, 2): 30, (0, NONE): 1}
    assert not list(folder.glob("*/*.log"))


def test_each_period_is_folded_under_its_own_revision(shuffler, start, task, clock):
    client = start()
    shuffler.fail("GetRound", grpc.StatusCode.UNAVAILABLE)
    for day in range(1, 4):
        clock.set(day)
        client.record("poll", 1, {"colour": "new", "typo": 1})
    assert not client.flush(0.2)
    newer = shuffler.serve(standing(event_terms(values=("new", *COLOURS)), 1, 1, 2 * DAY_MS))
    newer.number, newer.earlier = 1, [task.round(2), newer.round(0)]
    clock.set(4, hour=0.1)
    newer.earlier[0].closes_at_ms += DAY_MS
    del shuffler.before["GetRound"]
    assert not client.flush(60)
    assert (shuffler.received(task), shuffler.received(newer)) == ([(2, NONE)], [(0, 0)])
    stats = client.stats()
    assert (stats["events_dropped"], stats["unknown_names"]) == ({"no_round": 1}, 2)


def test_a_shuffler_that_swaps_revisions_gets_no_second_summary(shuffler, start, task, clock):
    other = shuffler.serve(standing(with_decoys(event_terms()), revision=1, grace_ms=DAY_MS))
    for shuffler.tasks["poll"] in (task, other):
        with start() as client:
            client.record("poll", 1, RED)
            clock.ms += 1
            client.flush(60)
    next_day(other, clock)
    other.earlier.append(task.round(0))
    assert start().flush(60) and len(tags(shuffler)) == 1


def test_nothing_is_sealed_for_a_round_about_to_close(shuffler, start, task, clock):
    client = start()
    client.record("poll", 1, RED)
    next_day(task, clock)
    clock.ms = START_MS + 2 * DAY_MS - 50_000
    assert client.flush(60)
    next_day(task, clock)
    assert not client.flush(60) and not shuffler.stored
    assert client.stats()["dropped"] == {"too_late": 1}


def test_events_without_a_task_wait_within_their_limit_and_expire(start, task, clock, folder):
    client = start(max_events_mib=1_000 / 2**20)
    for user in range(100):
        client.record("absent", user, RED)
    client.record("poll", 1, RED)
    client.record("poll", None)
    client.flush(60)
    stats = client.stats()
    kept = stats["recorded"] - 1
    assert 10 < kept < 30 and "no live task 'absent'" in stats["problems"][0]
    assert stats["events_dropped"] == {"store_full": 100 - kept, "bad_argument": 1}
    clock.set(8)
    client.flush(60)
    assert client.stats()["events_dropped"]["expired"] == kept and not client.stats()["problems"]


def test_turning_off_deletes_events_and_summaries(
    shuffler, start, task, clock, folder, monkeypatch
):
    with start() as client:
        client.record("poll", "planted folded", RED)
    clock.ms += 1
    with start() as client:
        client.flush(60)
        client.record("poll", "planted logged", RED)
    config = folder.with_name("config.toml")
    config.write_text('events = "events"')
    monkeypatch.setenv("RRPROTO_ENABLED", "false")
    with Client.from_config(config) as off:
        off.record("poll", "planted later", RED)
    assert b"planted" not in on_disk(folder)
    assert off.stats()["dropped"] == off.stats()["events_dropped"] == {"disabled": 1}


def test_a_full_disk_or_a_damaged_line_costs_only_its_events(
    shuffler, start, task, clock, folder, monkeypatch
):
    class Filling(log.FileIO):
        def write(self, line):
            if b"unlucky" not in line:
                return super().write(line)
            super().write(line[:-2])
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(log, "FileIO", Filling)
    client = start()
    for user in ("before", "unlucky", "after"):
        client.record("poll", user, RED)
    junk = [b"\xff\0", b"[1]", b'[1,null,"a"]', b"[1,null,2,{}]", b"[" * 9_999, b""]
    (next(folder.iterdir()) / f"{0:015}-{0:032}.log").write_bytes(b"\n".join(junk))
    next_day(task, clock)
    assert not client.flush(60) and shuffler.received(task) == [(0, 0)] * 2
    assert client.stats()["events_dropped"] == {"not_stored": 1, "damaged": 6}


def test_a_damaged_store_sends_nothing_and_says_what_to_do(shuffler, start, task, folder):
    client = start()
    client.record("poll", 1, RED)
    assert client.flush(60) and client.close(0)
    next(folder.glob("*/summaries.db")).write_bytes(b"damaged" * 1_000)
    client = start()
    eventually(lambda: "delete its whole folder" in str(client.stats()["problems"]))
    assert not client.flush(0.1)


def test_any_value_is_stored_as_a_question_would_read_it():
    class Hostile(dict):
        def __iter__(self):
            raise RuntimeError

    kind = Enum("Kind", {"RED": "red"})
    given = [kind.RED, np.int8(3), np.float32(0.5), Decimal(2), b"a", {"x"}, np.array(["y"])]
    stored = json.loads(event_json({str(at): each for at, each in enumerate(given)}))
    assert list(stored.values()) == ["red", 3, 0.5, 2, "a", ["x"], ["y"]]
    odd = [object(), 10**5_000, "\ud800\n", "x" * 10**6, ["x" * 99] * 10**4, Hostile(), b"\xff"]
    for value in odd:
        for event in (value, {"q": value}, {(1, 2): value}):
            text = event_json(event)
            assert isinstance(json.loads(text), dict) and len(text) < 20_000 and "\n" not in text


def test_a_strict_client_raises_for_what_would_be_ignored(shuffler, start, task):
    client = start(strict=True)
    client.record("poll", 1)
    for event in ({"colour": "mauve"}, {"color": COLOURS[0]}):
        with pytest.raises(InputError):
            client.record("poll", 1, event)
    plain = shuffler.serve()
    with pytest.raises(InputError, match="aggregate"):
        start(strict=True, tasks=[pin_of(plain.terms)]).record("poll", 1)


def test_a_list_of_events_with_a_used_key_changes_nothing(shuffler, clock, folder):
    task = shuffler.serve(daily(event_terms(), DAY_MS))
    for event, key in [(RED, "a"), (GREEN, "b"), (RED, "a")]:
        with DurableClient(shuffler.config(events=folder, tasks=[pin_of(task.terms)])) as client:
            for _ in range(2):
                client.record_durably("poll", [(1, event), (2, event)], key)
            with pytest.raises(InputError):
                client.record_durably("poll", [(3, BLUE), (None, BLUE)], "c")
            clock.ms += 1
            assert client.flush(60)
    next_day(task, clock)
    with DurableClient(shuffler.config(events=folder, tasks=[pin_of(task.terms)])) as client:
        assert client.flush(60) and shuffler.received(task) == [(0, 1)] * 2
    with pytest.raises(UnavailableError, match="closed"):
        client.record_durably("poll", [(1, RED)], "d")
