"""A service that is restored and simply started recovers by itself (rule 31)."""

import shutil
import subprocess
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from rrproto.durations import DAY_MS
from rrproto.service.database import ledger
from rrproto.service.database.connection import StorageError
from rrproto.service.database.schema import origin
from rrproto.service.restores import Recovery, mark_as_backup, restore_notes
from rrproto.service.rpc.statuses import CallError
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer.tasks.records import live_tasks
from rrproto_cli.app import app
from rrproto_shuffler.rounds import cut, deliver
from tests.services.databases import POSTGRES_URL
from tests.services.processes import Backend, add_task, eventually, running_deployment
from tests.services.reports import counted, make_terms, upload_of
from tests.services.rig import START_MS
from tests.services.scripted import ScriptedAnalyzer, of_events, standing_terms, window
from tests.standing.test_own_checks import show_now

ROLES = ("analyzer", "shuffler")
WAYS = ["pg_dump"] if POSTGRES_URL else ["db backup", "copied file", "new host"]
EPSILON = standing_terms().promise.epsilon
each_and_both = pytest.mark.parametrize("roles", [ROLES[:1], ROLES[1:], ROLES], ids="+".join)
only_sqlite = pytest.mark.skipif(bool(POSTGRES_URL), reason="it is about SQLite's counter")


def back_up(db, way, folder):
    """Return a function that restores the copy. A snapshot leaves no evidence of that."""
    copy = folder / f"copy-{len(list(folder.glob('copy-*')))}"
    if way == "pg_dump":
        url = db.url.set(drivername="postgresql").render_as_string(hide_password=False)
        subprocess.run(["pg_dump", "--format=custom", "--file", copy, url], check=True)
        return lambda: subprocess.run(["pg_restore", "--clean", "--dbname", url, copy], check=True)
    path = Path(db.url.database)
    with db.read() as connection:
        connection.execute(sa.text("VACUUM INTO :copy"), {"copy": str(copy)})
    if way in ("db backup", "whole folder"):
        mark_as_backup(copy)
    beside = {each: each.read_bytes() for each in path.parent.glob(f"{path.stem}.c*")}

    def restore():
        db.close()
        for end in ("-wal", "-shm"):
            Path(f"{path}{end}").unlink(missing_ok=True)
        shutil.copy(copy, path)
        for file, content in beside.items():
            if way == "new host":
                file.unlink()
            elif way in ("snapshot", "whole folder"):
                file.write_bytes(content)

    return restore


@pytest.fixture
def restorable(life, tmp_path):
    """Takes copies now, and gives what restores them and starts the services."""
    life.rig.start(*ROLES)

    def copy(roles, way):
        restores = [back_up(life.rig.db(role), way, tmp_path) for role in roles]
        for role in roles:
            life.rig.restores(role).check()

        def restore():
            for each in restores:
                each()
            life.rig.start(*roles)
            for _ in range(3):
                life.talk()
                life.rig.now += 2_000

        return restore

    return copy


def delivered(life):
    """The rounds of which a batch has left the shuffler, as often as one has."""
    headers = {each.header.digest: each.header for each in life.rig.link.delivered}
    return [(each.task_id, each.round) for each in headers.values()]


@each_and_both
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("days", [1, 10])
def test_a_standing_task_goes_on_and_no_round_leaves_twice(life, restorable, roles, way, days):
    life.apply(standing_terms())
    life.report(range(20, 30))
    restore = restorable(roles, way)
    life.days(days)
    life.report()
    life.rig.close_round()  # early, so that no schedule says that it was cut
    life.wait(1_000)
    published = {each["period_start"] for each in life.rig.releases()}
    restore()
    kept = life.rig.releases()
    assert life.open_round() is None
    life.wait()
    life.days(3)

    assert len(delivered(life)) == len(set(delivered(life))) == days + 4
    later = life.rig.releases()[len(kept) :]
    assert [counted(each, standing_terms()) for each in later] == [Counter(range(10))] * 3
    assert published.isdisjoint(each["period_start"] for each in later)
    assert later[-1]["privacy"]["epsilon_to_date"] == ((days + 3) // 3 + 1) * EPSILON
    assert life.status().state == "active"
    assert all(restore_notes(life.rig.db(role), life.rig.now) for role in roles)


@only_sqlite
@each_and_both
@pytest.mark.parametrize("way", ["db backup", "copied file"])
@pytest.mark.parametrize("terms", [standing_terms(), make_terms(rounds=3, period_ms=DAY_MS)])
def test_the_counter_shows_which_rounds_can_stay(life, restorable, roles, way, terms):
    life.apply(terms)
    restore = restorable(roles, way)
    life.days(1)
    life.report(range(20, 30))
    restore()
    life.days(1)
    last = life.rig.releases()[-1]
    assert (last["round"], last["reports"]) == (1, 10 if "shuffler" in roles else 20)
    assert ("incomplete" in last) == ("shuffler" in roles)
    life.days(1)
    assert "incomplete" not in life.rig.releases()[-1]


@each_and_both
@pytest.mark.parametrize("way", WAYS)
def test_a_round_of_events_stays_until_its_grace_is_over(life, restorable, roles, way):
    life.apply(of_events(standing_terms(grace_ms=DAY_MS // 4)))
    task = life.report()
    restore = restorable(roles, way)
    life.wait()
    restore()
    assert life.rig.upload(upload_of(task, 0, [10])).accepted == 1
    life.wait(DAY_MS // 4)
    (release,) = life.rig.releases()
    assert (release["reports"], "incomplete" in release) == (11, "shuffler" in roles)


@only_sqlite
def test_a_counter_that_was_restored_too_is_not_believed(life, restorable):
    life.apply(make_terms(rounds=3))
    life.report()
    restore = restorable(ROLES, "whole folder")
    life.rig.release()
    restore()
    assert (life.open_round(), life.status().state) == (None, "recovered")


@only_sqlite
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("days", [1, 10])
def test_the_other_service_tells_of_a_restore_that_left_no_evidence(life, restorable, role, days):
    life.apply(standing_terms())
    life.report(range(20, 30))
    restore = restorable([role], "snapshot")
    life.days(days)
    restore()
    assert "the other service knows" in restore_notes(life.rig.db(role), life.rig.now)[0]
    if life.open_round() is None:  # the analyzer had lost its key
        life.wait()
    life.days(3)
    assert len(delivered(life)) == len(set(delivered(life))) == days + 3
    windows = (life.rig.now - DAY_MS - START_MS) // (3 * DAY_MS) + 1
    assert life.rig.releases()[-1]["privacy"]["epsilon_to_date"] == windows * EPSILON


@pytest.mark.parametrize("way", WAYS)
def test_a_restored_analyzer_opens_no_round_again_whatever_the_shuffler_says(life, restorable, way):
    life.apply(standing_terms())
    restore = restorable(["analyzer"], way)
    life.days(1)
    life.rig.syncing.sync = lambda: None
    restore()
    with pytest.raises(CallError, match="has given this round up"):
        life.rig.link.finish(life.rig.link.delivered[0].header)


@pytest.mark.parametrize("way", WAYS)
def test_a_restored_shuffler_cuts_no_round_again_whatever_the_analyzer_says(life, restorable, way):
    restore = restorable(["shuffler"], way)
    life.apply(standing_terms())
    life.days(1)
    honest = life.rig.link.sync

    def hiding(request):
        answer = honest(request)
        for task in answer.tasks:
            task.admitted, task.rounds_cut = False, 0
        return answer

    life.rig.link.sync = hiding
    restore()
    life.wait()
    life.days(1)
    assert len(delivered(life)) == len(set(delivered(life))) == 2


@pytest.mark.parametrize("role", ROLES)
def test_a_promise_that_was_raised_after_the_copy_stays_in_the_total(life, restorable, role):
    life.apply(standing_terms())
    restore = restorable([role], WAYS[0])
    life.apply(standing_terms(values=32, promise={"epsilon": 5 * EPSILON}))
    life.days(7)
    restore()
    life.wait(2 * DAY_MS)
    life.talk()
    life.days(2)
    last = life.rig.releases()[-1]["privacy"]
    assert last["epsilon_to_date"] >= 11 * EPSILON + last["epsilon"]


def test_a_batch_that_a_restored_shuffler_no_longer_has_is_withheld(life, restorable):
    life.apply(standing_terms())
    restore = restorable(["shuffler"], WAYS[0])
    life.report()
    life.rig.advance(DAY_MS)
    life.rig.cut()
    (current,) = deliver.rounds_to_deliver(life.rig.shuffler_db)
    assert deliver.ask_what_is_missing(life.rig.shuffler_db, life.rig.link, current)
    restore()
    life.wait(0)
    assert [each["state"] for each in life.rig.releases()] == ["withheld"]


def test_an_empty_analyzer_database_ends_no_task(life):
    life.apply(standing_terms())
    with life.db.write() as connection:
        for table in ("tasks", "budgets"):
            connection.execute(sa.text(f"DELETE FROM {table}"))
    with pytest.raises(ValueError, match="put that database back"):
        life.rig.sync()
    assert life.open_round()


def test_a_restart_is_no_restore(life):
    life.rig.start(*ROLES)
    life.apply(make_terms())
    life.report()
    with suppress(FileNotFoundError):  # as when a volume's owner is set at each mount
        (life.rig.config.folder / "shuffler.cuts").chmod(0o640)
    for _ in range(2):
        life.rig.start(*ROLES)
    assert "incomplete" not in life.rig.release()
    assert not any(restore_notes(life.rig.db(role), life.rig.now) for role in ROLES)


@pytest.mark.skipif(not POSTGRES_URL, reason="it needs PostgreSQL")
@pytest.mark.parametrize("synchronous", [False, True])
def test_a_new_timeline_stops_a_cut_until_the_service_has_judged_it(life, synchronous):
    life.apply(standing_terms())
    life.report()
    life.rig.advance(DAY_MS)
    with life.rig.shuffler_db.write() as connection:
        connection.execute(sa.update(origin).values(timeline="00000000"))
    with pytest.raises(StorageError, match="about to recover"):
        life.rig.cut()
    life.rig.restores("shuffler").synchronous_failover = synchronous
    life.rig.restores("shuffler").check()
    life.wait(0)
    assert len(life.rig.releases()) == synchronous


def test_both_real_services_are_restored_and_simply_started(tmp_path):
    with running_deployment() as deployment:
        task, backend = add_task(deployment, standing_terms()), Backend(deployment)
        assert backend.upload(upload_of(task, 0, range(10))).accepted == 10
        restores = []
        for role in ROLES:
            db, copy = getattr(deployment, f"{role}_db"), tmp_path / role
            if POSTGRES_URL:
                restores.append(back_up(db, "pg_dump", tmp_path))
            else:
                config = getattr(deployment, f"{role}_config")
                app(["db", "backup", str(copy), "--config", str(config)], standalone_mode=False)
                restores.append(lambda db=db, copy=copy: shutil.copy(copy, db.url.database))
        deployment.close_round("poll")
        deployment.wait_for_release("poll")
        for role in ROLES:
            deployment.stop(role)
            getattr(deployment, f"{role}_db").close()
        for role, restore in zip(ROLES, restores, strict=True):
            restore()
            deployment.start(role)
            assert '"recovered"' in deployment.log(role)
        with backend.channel:
            eventually(lambda: not backend.upload(upload_of(task, 0, [10])).accepted)
        with pytest.raises(ValueError, match="has an open round"):
            deployment.close_round("poll")


@only_sqlite
def test_the_counter_keeps_a_raised_promise_that_the_shuffler_hides(life, restorable):
    life.apply(standing_terms())
    restore = restorable(["analyzer"], "db backup")
    life.apply(standing_terms(promise={"epsilon": 5 * EPSILON}))
    life.days(7)
    restore()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cut, "windows", SimpleNamespace(spent=lambda *_: []))
        life.wait(2 * DAY_MS)
        life.talk()
        life.days(1)
    assert life.rig.releases()[-1]["privacy"]["epsilon_to_date"] >= 12 * EPSILON


def shown_again(life):
    """Deliver anew the round that left last, under whichever task now has its period."""
    header = life.rig.link.delivered[-1].header
    with life.db.read() as connection:
        (task,) = [each for each in live_tasks(connection, "poll") if each.start_ms <= life.rig.now]
    return show_now(life, task, header.round, dropped=True)


@pytest.mark.parametrize("way", WAYS)
def test_a_window_that_is_signed_again_has_no_key_for_what_was_published(life, restorable, way):
    life.apply(standing_terms())
    restore = restorable(["analyzer"], way)
    life.days(10)
    restore()
    with pytest.raises(CallError, match="has given this round up"):
        shown_again(life)


def test_a_round_that_the_analyzer_took_within_its_tolerance_is_given_up(life, restorable):
    life.apply(standing_terms())
    restore = restorable(["analyzer"], WAYS[-1])
    life.rig.now += DAY_MS - 60_000
    task, _ = life.open_round()
    restore()
    with pytest.raises(CallError, match="has given this round up"):
        life.rig.link.finish(pb.BatchHeader(task_id=task.id, round=1, dropped=True))


def test_a_recovery_under_a_slow_clock_is_made_again_once_that_is_set_right(life, tmp_path):
    rig = life.rig
    rig.start(*ROLES)
    life.apply(standing_terms())
    restore = back_up(life.db, WAYS[-1], tmp_path)
    life.days(2)
    restore()
    rig.ahead["analyzer"] = -2 * DAY_MS
    rig.start("analyzer")
    rig.ahead["analyzer"] = 0
    rig.clocks["analyzer"].hear(rig.now)
    rig.restores("analyzer").check()
    with pytest.raises(CallError, match="has given this round up"):
        shown_again(life)


def test_a_grace_in_months_is_counted_forwards():
    start_ms = int(datetime(2027, 3, 30, tzinfo=UTC).timestamp() * 1000)
    terms = of_events(window(start_ms=start_ms, grace_months=1))
    noon_of_30_april = start_ms + 31 * DAY_MS + DAY_MS // 2
    assert Recovery(noon_of_30_april, None).lost_rounds(b"", terms) == 1


@only_sqlite
def test_a_copy_from_just_before_a_cut_is_noticed(life, tmp_path):
    life.rig.start(*ROLES)
    life.apply(make_terms())
    life.report()
    restore = back_up(life.rig.shuffler_db, "copied file", tmp_path)
    life.rig.release()
    restore()
    life.rig.start("shuffler")
    assert life.open_round() is None


def test_a_window_that_may_have_had_rounds_keeps_out_one_that_overlaps(rig, tmp_path):
    analyzer = ScriptedAnalyzer(rig)
    rig.start("shuffler")
    ahead = analyzer.offer(window(1))
    restore = back_up(rig.shuffler_db, WAYS[-1], tmp_path)
    rig.now += 4 * DAY_MS
    restore()
    rig.start("shuffler")
    analyzer.stop(ahead)
    assert "overlaps" in analyzer.refusal(window(0, 1, start_ms=rig.now + DAY_MS))


def test_a_window_that_a_recovery_charged_is_final_though_no_task_comes_for_it(rig, tmp_path):
    analyzer = ScriptedAnalyzer(rig)
    rig.start("shuffler")
    analyzer.offer(window(0))
    restore = back_up(rig.shuffler_db, WAYS[-1], tmp_path)
    rig.now += 7 * DAY_MS
    restore()
    rig.start("shuffler")
    charged = ledger.balance(rig.shuffler_db, "default", rig.now).charges
    assert [(each.state, each.rounds_cut) for each in charged] == [("final", 1)] * 3
