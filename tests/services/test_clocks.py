"""A service's clock that jumps by days and comes back loses no round (rule 30)."""

import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

from rrproto.clock import TOLERANCE_MS, SteadyClock, format_time, now_ms
from rrproto.durations import DAY_MS
from rrproto.service.clocks import clock_notes, clock_problems, recorded_time
from rrproto_analyzer.results.releases import delete_old_releases
from rrproto_analyzer.status import problems
from rrproto_cli.local import free_address
from rrproto_shuffler.status import read_status
from tests.services.processes import Backend, add_task, eventually, running_deployment
from tests.services.reports import counted, make_terms, upload_of
from tests.services.rig import START_MS
from tests.services.scripted import of_events, standing_terms

HOUR_MS = 3_600_000
ROLES = ("analyzer", "shuffler")
TERMS = {
    "standing": standing_terms(lifetime_ms=5 * DAY_MS),
    "events": of_events(standing_terms(grace_ms=HOUR_MS, lifetime_ms=6 * DAY_MS)),
    "survey": make_terms(rounds=3, period_ms=DAY_MS, lifetime_ms=6 * DAY_MS),
}


def test_a_steady_clock_follows_a_jump_only_on_a_peers_word_and_never_takes_the_peers_time():
    wall, elapsed = START_MS, 0
    clock = SteadyClock(lambda: wall, lambda: elapsed)
    wall, elapsed = wall + 1_500, 1_000  # a small step is followed at once
    assert (clock(), clock.jump_ms) == (wall, 0)
    wall += DAY_MS
    for peer_ms in (wall - DAY_MS, wall + DAY_MS, 0):
        clock.hear(peer_ms)
        assert (clock(), clock.jump_ms) == (wall - DAY_MS, DAY_MS)
    clock.hear(wall - TOLERANCE_MS)
    assert (clock(), clock.jump_ms) == (wall, 0)


def begin(life, kind):
    """Return the task, whose first round is half over and short of `min_batch`."""
    life.rig.start(*ROLES)
    life.apply(TERMS[kind])
    life.wait(DAY_MS // 2)
    for clock in life.rig.clocks.values():
        clock.record()
    return life.report(range(5))


def finish(life, task):
    """Fill the first round and two more, and check that each report is in its own day's release."""
    assert life.rig.upload(upload_of(task, 0, range(5, 12))).accepted == 7
    life.wait(DAY_MS // 2)
    for _ in range(2):
        life.report()
        life.wait(HOUR_MS)
        life.wait(DAY_MS - HOUR_MS)
    life.wait(HOUR_MS)
    releases = life.rig.releases()
    assert [counted(each, task.terms) for each in releases] == [
        Counter(range(count)) for count in (12, 10, 10)
    ]
    assert [(each["period_start"], each["closed_at"]) for each in releases] == [
        (format_time(START_MS + day * DAY_MS), format_time(START_MS + (day + 1) * DAY_MS))
        for day in range(3)
    ]


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize("days", [7, -7])
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("restart", [False, True])
def test_a_jump_that_the_peer_does_not_confirm_changes_nothing(life, kind, days, role, restart):
    task = begin(life, kind)
    life.rig.ahead[role] = days * DAY_MS
    if restart:
        life.rig.start(role)
        life.rig.sync()
    life.wait(0)
    assert life.open_round() == (task, 0)
    life.rig.ahead[role] = 0
    life.wait(0)
    assert [clock() for clock in life.rig.clocks.values()] == [life.rig.now] * 2
    finish(life, task)


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize("days", [2, 5, 30])
def test_a_shuffler_that_starts_ahead_and_alone_deletes_nothing(life, kind, days):
    task, rig = begin(life, kind), life.rig
    rig.ahead["shuffler"] = days * DAY_MS
    rig.start("shuffler")
    for _ in range(3):
        rig.advance()
        assert rig.cut() == []
    assert rig.upload(upload_of(task, 0, [0])).accepted == 1
    rig.ahead["shuffler"] = 0
    rig.sync()
    finish(life, task)


def test_rounds_that_it_opened_meanwhile_are_taken_back(life):
    task, rig = begin(life, "standing"), life.rig
    life.report(range(5, 10))
    rig.ahead["shuffler"] = 2 * DAY_MS
    rig.start("shuffler")
    rig.advance()
    rig.ahead["shuffler"] = 0
    rig.sync()
    assert life.open_round() is None
    life.wait(DAY_MS // 2)
    life.days(3)
    assert [(each["round"], each["reports"]) for each in rig.releases()] == [
        (number, 10) for number in (0, 1, 2, 0)
    ]
    assert rig.releases()[0]["closed_at"] == format_time(task.terms.schedule.start_ms + DAY_MS)


def test_a_revision_takes_the_place_of_such_a_round_and_none_of_its_reports(life):
    first, rig = begin(life, "standing"), life.rig
    life.report(range(5, 10))
    rig.ahead["shuffler"] = DAY_MS
    rig.start("shuffler")
    rig.advance()
    assert rig.cut()
    assert rig.upload(upload_of(first, 1, range(10, 15))).accepted == 5
    rig.ahead["shuffler"] = 0
    rig.sync()
    life.apply(standing_terms(values=32, lifetime_ms=5 * DAY_MS))
    life.wait(DAY_MS // 2)
    life.days(1)
    assert life.places() == [(0, 0), (1, 1)]
    assert counted(rig.releases()[1], standing_terms(values=32)) == Counter(range(10))


def test_a_shuffler_that_starts_alone_after_an_outage_opens_and_closes_rounds(life):
    begin(life, "standing")
    life.report(range(5, 10))
    life.rig.now += DAY_MS
    life.rig.start("shuffler")
    life.rig.advance()
    assert len(life.rig.cut()) == 1 and life.open_round()[1] == 1


def test_an_analyzer_that_starts_ahead_and_alone_ends_no_task_and_deletes_no_release(life):
    begin(life, "standing")
    life.report(range(5, 10))
    life.wait(DAY_MS // 2)
    life.rig.ahead["analyzer"] = 30 * DAY_MS
    life.rig.start("analyzer")
    life.signer.tick()
    delete_old_releases(life.db, life.rig.clocks["analyzer"], 7)
    life.rig.ahead["analyzer"] = 0
    life.rig.sync()
    life.days(3)
    assert len(life.rig.releases()) == 4


def test_a_jump_of_both_is_followed(life):
    begin(life, "survey")
    life.rig.ahead.update(dict.fromkeys(ROLES, 7 * DAY_MS))
    life.rig.sync()
    life.wait(0)
    assert life.status().state == "expired"


def test_a_real_shuffler_sits_a_jump_out_and_both_services_show_it(tmp_path):
    def skew_seconds():
        with urllib.request.urlopen(f"http://{metrics}/metrics", timeout=60) as answer:
            lines = answer.read().decode().splitlines()
        return next(float(each.split()[1]) for each in lines if each.startswith("rrproto_clock_sk"))

    ahead, metrics = tmp_path / "ahead", free_address()
    ahead.write_text("0")
    terms = of_events(standing_terms(grace_ms=HOUR_MS))
    with running_deployment(shuffler={"metrics_listen": metrics}) as deployment:
        db, backend = deployment.shuffler_db, Backend(deployment)
        deployment.stop("shuffler")
        script = Path(__file__).with_name("jumping.py")
        command = [sys.executable, "-P", script, "shuffler", deployment.shuffler_config, ahead]
        with subprocess.Popen(command) as process, backend.channel:
            try:
                task = add_task(deployment, terms)
                assert backend.upload(upload_of(task, 0, range(5))).accepted == 5
                ahead.write_text(str(5 * 86_400))
                assert (
                    "This service's clock is 5d ahead" in eventually(lambda: clock_problems(db))[0]
                )
                assert read_status(db, recorded_time(db))["problems"] == clock_problems(db)
                analyzer_db = deployment.analyzer_db
                assert "The other" in eventually(lambda: problems(analyzer_db, now_ms()))[0]
                assert backend.upload(upload_of(task, 0, range(5, 8))).accepted == 3
                ahead.write_text("0")
                assert "was 5d ahead" in eventually(lambda: clock_notes(db))[0]
                assert not clock_problems(db) and skew_seconds() == pytest.approx(
                    5 * 86_400, abs=60
                )
                current = read_status(db, now_ms())["tasks"][0]["rounds"]
                assert [(each["state"], each["received"]) for each in current] == [("open", 8)]
            finally:
                process.kill()


def test_a_command_goes_by_the_services_time_during_a_jump(rig, monkeypatch):
    rig.ahead["shuffler"] = 5 * DAY_MS
    rig.clocks["shuffler"].record()
    for wall_ms in (rig.now + 5 * DAY_MS, rig.now):  # on that host, and on another
        monkeypatch.setattr("rrproto.service.clocks.now_ms", lambda wall_ms=wall_ms: wall_ms)
        assert recorded_time(rig.shuffler_db) == rig.now


def test_a_windows_last_round_is_taken_back_too(life):
    life.apply(standing_terms())
    life.report()
    rig = life.rig
    rig.clocks["shuffler"].record()
    rig.ahead["shuffler"] = 2 * DAY_MS
    rig.start("shuffler")
    rig.advance()
    assert rig.cut()
    rig.ahead["shuffler"] = 0
    rig.sync()
    life.wait()
    life.days(2)
    assert [each["round"] for each in rig.releases()] == [0, 1, 2]
