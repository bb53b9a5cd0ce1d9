"""`submit`, `results` and `reader`, on a running deployment."""

import csv
import io
import re
import time
from itertools import count
from types import SimpleNamespace

import pytest

from rrproto.accounting.budgets import Budget
from rrproto.clock import now_ms
from rrproto.limits import MAX_MESSAGE_BYTES, MAX_UPLOAD_CONTRIBUTIONS
from rrproto.planning import plan_task, read_task_file
from rrproto_cli.files.sending import client as sending
from rrproto_cli.local import LocalDeployment, free_address
from rrproto_shuffler.ingest.sources import add_source
from tests.client.scripted import terms_of

TASK = """
name = "{name}"

[[question]]
name = "smokes"
type = "boolean"

[privacy]
local_epsilon = 8.0
delta = 1e-6

[collection]
min_batch = 100
rounds = 2
"""


@pytest.fixture(scope="module")
def deployment():
    settings = {"workers": 1, "results_listen": free_address()}
    with LocalDeployment(budget=Budget(1_000, 1e-3), analyzer=settings) as running:
        yield running


@pytest.fixture
def task(deployment, write, request):
    name = request.node.name[5:60]
    deployment.add_task(plan_task(read_task_file(write(TASK.format(name=name), "task.toml"))))
    return name


@pytest.fixture
def submit(rrproto, deployment, write, monkeypatch):
    monkeypatch.setattr("rrproto_cli.files.sending.submission._LOOKUP_SECONDS", 120)
    rows = "id,smokes\n" + "".join(f"u{n},{'yes' if n < 50 else 'no'}\n" for n in range(200))

    def submit(name, *options, more=""):
        config = "--config", deployment.client_config
        return rrproto("submit", name, write(rows + more), "--id-column", "id", *config, *options)

    return submit


def test_a_rerun_counts_nobody_twice_and_all_forms_agree(
    rrproto, deployment, task, submit, tmp_path
):
    assert "accepted 200 reports for round 0" in submit(task).out
    again = submit(task, "--round", 0, "--json", more="u0,no\n")
    assert (again.json["accepted"], again.json["repeats"]) == (0, 201)
    assert "two files each number their rows" in again.err
    assert "repeat an earlier id: 1" in again.err
    deployment.close_round(task)

    for config in (deployment.analyzer_config, deployment.reader_config):
        results = "results", task, "--config", config
        (release,) = rrproto(*results, "--wait", 120, "--json").json["releases"]
        share = release["questions"][0]["estimates"][1]["share"]
        assert (release["reports"], share) == (200, pytest.approx(0.25, abs=0.03))
        rows = csv.DictReader(io.StringIO(rrproto(*results, "--csv").out))
        assert next(float(row["estimate"]) for row in rows if row["value"] == "true") == share
        assert "round 0: 200 reports" in rrproto(*results, "--since", "1h").out
        none = rrproto(*results, "--since", "2200-01-01", "--json")
        assert none.json == {"releases": []} and "no release in that time" in none.err
        assert "Rounds are numbered from 0" in rrproto(*results, "--round", 1).err
        assert rrproto(*results, "--html", tmp_path / "page.html").out == ""
        assert "left in the budget" in (tmp_path / "page.html").read_text()

    late = submit(task, "--round", 0)
    assert late.status == 2
    assert "is collecting round 1, not round 0; nothing was sent" in late.err


def test_a_bad_file_sends_nothing_and_results_say_why_there_are_none(
    rrproto, deployment, task, submit
):
    assert "row 202, column 'id'" in submit(task, more="undefined,no\n").err
    assert "has 0 " in rrproto("round", "close", task, "--config", deployment.shuffler_config).err
    for config in (deployment.analyzer_config, deployment.reader_config):
        outcome = rrproto("results", task, "--config", config)
        assert (outcome.status, outcome.out) == (0, "")
        assert "no release yet (0 of 2 rounds released)" in outcome.err
        assert "rrproto round close" in outcome.err
        outcome = rrproto("results", task, "--wait", 0.1, "--json", "--config", config)
        assert (outcome.status, outcome.json) == (3, {"releases": []})
        assert rrproto("results", "nothing", "--config", config).status == 2
    assert "reader add" in rrproto("results", task, "--config", deployment.client_config).err


def test_submit_names_what_stopped_it(deployment, task, submit, monkeypatch):
    def error(*arguments):
        outcome = submit(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        return outcome.err

    assert "'nothing'" in error("nothing")
    monkeypatch.setenv("RRPROTO_TOKEN", "rrs_wrong")
    assert "token" in error(task)

    monkeypatch.setenv("RRPROTO_TOKEN", add_source(deployment.shuffler_db, "small", quota=120))
    monkeypatch.setattr(sending, "largest_upload", lambda task: 60)
    assert "spent its quota" in (message := error(task))
    assert "120 of 200 reports were accepted; 60 were refused" in message
    monkeypatch.delenv("RRPROTO_TOKEN")
    assert "20 of 200 reports were accepted; 120 had been sent before; 60 were ref" in error(task)

    monkeypatch.setenv("RRPROTO_SHUFFLER_ADDRESS", nowhere := free_address())
    # On a busy machine the deadline can come before the refusal.
    assert re.search(f"cannot reach .*{nowhere}|{nowhere} did not answer", error(task, "--wait", 1))


def test_a_piece_grows_to_a_hundredth_of_the_file_and_always_fits_an_upload():
    narrow, wide = (SimpleNamespace(terms=terms_of(questions=each)) for each in (1, 20))
    sizes = [sending.piece_size(narrow, people) for people in (1, 200_000, 500_000, 10**8)]
    assert sizes == [2_000, 2_000, 5_000, MAX_UPLOAD_CONTRIBUTIONS]
    assert 2_000 < sending.piece_size(wide, 10**8) < MAX_MESSAGE_BYTES / (16 + 20 * 49)


def interrupt_after_two_pieces(monkeypatch, interruption):
    """It comes when the round was just seen open for the third."""
    is_open, calls = sending.FileClient._is_open, count()

    def interrupted(*arguments):
        found = is_open(*arguments)
        if next(calls) == 2:
            interruption()
        return found

    monkeypatch.setattr(sending, "largest_upload", lambda task: 60)
    monkeypatch.setattr(sending.FileClient, "_is_open", interrupted)


def test_rows_never_spill_into_the_next_round(deployment, task, submit, monkeypatch):
    interrupt_after_two_pieces(monkeypatch, lambda: deployment.close_round(task))
    outcome = submit(task)
    assert outcome.status == 2
    assert "the round closed" in outcome.err
    assert "120 of 200 reports were accepted; 60 were refused" in outcome.err
    assert deployment.wait_for_release(task)["reports"] == 120


def test_a_reader_is_added_listed_and_revoked(rrproto, deployment, task, tmp_path):
    operator, path = ("--config", deployment.analyzer_config), tmp_path / "reader.toml"
    assert rrproto("reader", "add", "bi", "-o", tmp_path / "no" / "such", *operator).status == 2
    added = rrproto("reader", "add", "bi", "-o", path, "--json", *operator)
    assert added.json["name"] == "bi" and "rrr_" not in added.out + added.err
    assert path.stat().st_mode & 0o077 == 0
    assert rrproto("results", task, "--config", path).status == 0
    assert "exists" in rrproto("reader", "add", "bi", *operator).err

    assert rrproto("reader", "revoke", "bi", *operator).status == 0
    assert "wrong or revoked" in rrproto("results", task, "--config", path).err
    listed = rrproto("reader", "list", "--json", *operator).json["readers"]
    assert {each["name"]: each["state"] for each in listed}["bi"] == "revoked"

    printed = tmp_path / "printed.toml"
    printed.write_text(rrproto("reader", "add", "bi", *operator).out)
    assert rrproto("results", task, "--config", printed).status == 0
    assert rrproto("results", task, "--config", path).status == 2


def test_after_an_outage_a_rerun_counts_each_person_once(deployment, task, submit, monkeypatch):
    def outage():
        deployment.kill("shuffler")
        racing = SimpleNamespace(monotonic=count(time.monotonic(), 60).__next__, sleep=time.sleep)
        monkeypatch.setattr(sending, "time", racing)

    interrupt_after_two_pieces(monkeypatch, outage)
    outcome = submit(task)
    deployment.start("shuffler")
    assert outcome.status == 2
    assert "120 of 200 reports were accepted; 60 wait in the store" in outcome.err
    monkeypatch.setattr(sending, "time", time)
    again = submit(task, "--json").json
    assert (again["accepted"], again["repeats"]) == (20, 180)
    deployment.close_round(task)
    release = deployment.wait_for_release(task)
    assert (release["reports"], release.get("health", {}).get("repeated", 0)) == (200, 0)


def test_an_export_in_another_encoding_is_submitted(rrproto, deployment, task, submit, write):
    rows = "".join(f"{n},yes,{'Чай' * (n % 2)},\n" for n in range(120))
    data = write(f"Respondent ID,smokes,Напитки,\n,Response,Чай,Сок\n{rows}".encode("cp1251"))
    options = "--id-column", "Respondent ID", "--config", deployment.client_config, "--json"
    outcome = rrproto("submit", task, data, *options, "--encoding", "cp1251")
    assert outcome.json["accepted"] == 120
    assert "Напитки - Чай" in outcome.err


def test_dated_events_reach_the_real_round_of_their_period(rrproto, deployment, write):
    task = """
        name = "dated"
        privacy = { local_epsilon = 8.0 }
        collection = { period = "2s", grace = "10m", rounds = 60, min_batch = 100 }
        question = [{ name = "crashed", type = "boolean", aggregate = "any" }]
    """
    deployment.add_task(write(task, "task.toml"))
    with sending.quiet_client(deployment.client_config) as client:
        first = client.listing("dated", 120)[0].listed[0].round
    time.sleep(max(first.period_end_ms - now_ms(), 0) / 1000)
    times = first.period_start_ms, first.period_end_ms - 1, first.period_end_ms + 10**9
    data = write("at,id,crashed\n" + "".join(f"{at},{n % 2},no\n" for n, at in enumerate(times)))
    options = "--id-column", "id", "--time-column", "at", "--config", deployment.client_config
    outcome = rrproto("submit", "dated", data, *options, "--json")
    sent, early = outcome.json["periods"]
    assert (outcome.status, sent["round"], sent["accepted"]) == (3, first.number, 2)
    assert early["problem"] == "the period is not over"
