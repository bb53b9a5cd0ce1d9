"""A round that keeps failing holds up no other, and one that the analyzer forgot is let go."""

import json
from collections import Counter
from contextlib import suppress

import pytest
import sqlalchemy as sa

from rrproto.clock import now_ms
from rrproto_analyzer.schema import tasks as analyzer_tasks
from rrproto_cli.commands.rounds import retry
from rrproto_shuffler.analyzer_client import AnalyzerAwayError, RefusedBatchError
from rrproto_shuffler.rounds import cut, deliver, set_aside
from rrproto_shuffler.status import read_status
from tests.services.databases import stored_bytes
from tests.services.processes import add_task, eventually
from tests.services.reports import counted, make_terms, upload_of


def problems(db, time_ms):
    return [each for each in read_status(db, time_ms)["problems"] if "set aside" in each]


def failing(rig, waiting, error, times):
    """Try each waiting round with work that fails, and return how often the work was called."""
    calls = []

    def work(current):
        calls.append(current)
        raise error

    for _ in range(times):
        for current in waiting(rig.shuffler_db):
            with suppress(type(error)):
                set_aside.attempt(rig.shuffler_db, rig.clock, work, current)
    return len(calls)


@pytest.fixture
def upload(rig):
    request = upload_of(rig.add_task(make_terms()), 0, range(10))
    rig.upload(request)
    rig.close_round()
    return request


def test_a_failing_cut_is_tried_ever_less_often_and_its_success_clears_the_record(rig, upload):
    full = OSError(28, "No space left on device")
    assert failing(rig, cut.rounds_to_cut, full, 9) == 5
    for pause_ms in (5_000, 10_000):
        rig.now += pause_ms - 1
        assert failing(rig, cut.rounds_to_cut, full, 1) == 0
        rig.now += 1
        assert failing(rig, cut.rounds_to_cut, full, 2) == 1
    assert "No space left" in problems(rig.shuffler_db, rig.now)[0]
    rig.cut()
    assert problems(rig.shuffler_db, rig.now) == []


def test_an_outage_of_the_analyzer_sets_nothing_aside(rig, upload):
    rig.cut()
    assert failing(rig, deliver.rounds_to_deliver, AnalyzerAwayError("down"), 9) == 9


def test_a_refused_batch_gets_one_last_try_after_a_week_and_is_then_deleted(rig, upload):
    rig.cut()
    for left in (True, False):
        assert failing(rig, deliver.rounds_to_deliver, RefusedBatchError("no such task"), 3) == 1
        rig.purge()
        assert (upload.contributions[0].sealed in stored_bytes(rig.shuffler_db)) == left
        assert bool(problems(rig.shuffler_db, rig.now)) == left
        rig.now += set_aside.KEEP_REFUSED_MS
    assert rig.shuffler_db.scalar(sa.text("SELECT rounds_held FROM charges")) == 1


def test_a_failing_round_is_set_aside_while_others_go_on_and_can_be_retried(
    deployment, backend, capsys
):
    name, column, damage = "undelivered", analyzer_tasks.c.sub_batches, 2
    broken, sound = (add_task(deployment, make_terms(each)) for each in (name, f"not-{name}"))
    for task in (broken, sound):
        backend.upload(upload_of(task, 0, range(10)))
    db, this_task = deployment.analyzer_db, column.table.c.name == name
    original = db.scalar(sa.select(column).where(this_task))

    def store(value):
        with db.write() as connection:
            connection.execute(sa.update(column.table).where(this_task).values({column: value}))

    store(damage)
    deployment.close_round(name)
    (problem,) = eventually(lambda: problems(deployment.shuffler_db, now_ms()))
    assert "does not fit its task" in problem and f"rrproto round retry {name}" in problem
    deployment.close_round(sound.terms.name)
    deployment.wait_for_release(sound.terms.name)
    store(original)
    retry(name, deployment.shuffler_config, as_json=True)
    assert json.loads(capsys.readouterr().out) == {"task": name, "rounds": 1}
    assert counted(deployment.wait_for_release(name), broken.terms) == Counter(range(10))
