"""`task apply` and its neighbours, on a running deployment."""

import json
import re
import shlex
import shutil

import pytest

from rrproto.durations import Duration
from rrproto.errors import InputError, RRProtoError
from rrproto.planning import read_task_file
from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.service.database.signed_tasks import read_pieces
from rrproto.task_files import task_file
from rrproto.v1 import shuffler_pb2 as pb
from rrproto_analyzer.results.releases import read_releases
from rrproto_cli.app import app
from rrproto_cli.local import LocalDeployment
from tests.deploy.manual import ROOT, run_shell
from tests.services.processes import Backend, eventually, running_deployment
from tests.services.reports import upload_of
from tests.services.scripted import standing_terms

EXAMPLE = ROOT / "examples" / "daily_metrics"
FILE = """name = "{name}"
question = [{{ name = "os", type = "category", values = {values}, permanent_epsilon = 2.0 }}]
privacy = {{ decoys = "both", {privacy} }}
collection = {{ period = "1d", {collection} }}
"""


@pytest.fixture(scope="module")
def deployment():
    with running_deployment() as running:
        yield running


@pytest.fixture
def rrproto(deployment, capsys):
    def run(*arguments):
        config = [] if "--config" in arguments else ["--config", deployment.analyzer_config]
        app(list(map(str, [*arguments, *config])), standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, values="ab", privacy='epsilon = 2.0, per = "30d"', collection="min_batch = 10"):
        path = tmp_path / "task.toml"
        text = FILE.format(name=name, values=list(values), privacy=privacy, collection=collection)
        path.write_text(text)
        return path

    return write


class TestOnWhatInitSetsUp:
    @pytest.fixture
    def deployment(self):
        with LocalDeployment() as running:
            yield running

    def test_the_example_s_year(self, deployment, rrproto, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        shutil.copy(EXAMPLE / "daily.toml", tmp_path)
        (tmp_path / "deployment").symlink_to(deployment.folder)
        script = "".join(re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.S))
        printed = []
        for part in re.split(r"^(rrproto .*)\n", script, flags=re.M):
            if part.startswith("rrproto "):
                printed.append(rrproto(*shlex.split(part)[1:]))
            else:
                run_shell(part, tmp_path)
        first, again, _, dry, version, metric, *_, renewed, ledger, stopped, listed = printed
        assert len(read_task_file(EXAMPLE / "daily.toml").questions) == 80
        assert "daily: active" in first and "copy it beside the client's config" in first
        assert "Nothing has changed" in again
        assert "values: adds '5.2'" in dry and "nothing was signed" in dry
        assert re.findall(r"^(\w+)  +\d", dry, re.M) == ["startup_ms", "crash", "crashed"]
        assert "No other question's error changes" in dry and "more that move less" in metric
        assert "No question's error changes" in renewed
        assert "Revision 1 of 'daily', from the next round" in version
        assert "adds the question 'used_widget'" in metric
        assert "from the window that starts at" in renewed and "'default' to 'monthly'" in renewed
        assert "runs out" in first and "runs out" not in renewed and "renews every 1mo" in ledger
        assert "daily: stopped" in stopped and "No budget is forfeited" in stopped
        assert listed.count("daily") == 1


def test_apply_splits_what_starts_now_from_what_waits_and_warns_of_a_new_draw(rrproto, write):
    added = rrproto("task", "add", write("split"), "--json")
    assert (added["state"], added["standing"]["per"]) == ("active", "30d")
    changed = write("split", "abc", 'epsilon = 1.0, per = "7d"')
    dry = rrproto("task", "apply", changed, "--dry-run", "--json")
    applied = rrproto("task", "apply", changed, "--json")
    assert dry["steps"] == applied["steps"] and dry["status"] is None
    now, later = applied["steps"]
    assert (now["starts"], now["changes"]) == (None, ["'os': values: adds 'c'"])
    assert later["starts"] == added["standing"]["window_end"]
    assert later["changes"] == ["epsilon from 2 to 1", "per from 30d to 7d"]
    assert later["errors"][0]["before"] == now["errors"][0]["after"]
    warnings = " ".join(applied["warnings"])
    assert "new permanent draw" in warnings and "stop reporting" in warnings
    assert rrproto("task", "apply", changed, "--json")["action"] == "nothing"
    with pytest.raises(InputError, match="revise it with `rrproto task apply`"):
        rrproto("task", "add", changed)


def test_permanent_noise_that_comes_back_is_warned_of(rrproto, write):
    path = write("back")
    whole = path.read_text()
    path.write_text(whole.replace(", permanent_epsilon = 2.0", ""))
    rrproto("task", "apply", path)
    path.write_text(whole)
    *_, no_other, warning = rrproto("task", "apply", path, "--dry-run", "--json")["warnings"]
    assert "gets no `other` by default" in no_other and "this is a new draw" in warning


def test_a_long_list_s_changes_are_told_once(rrproto, tmp_path):
    def apply(count, versions, first="", privacy="", *flags):
        metrics = "".join(
            f'[[question]]\nname = "m{each}"\ntype = "boolean"\n{first * (each == 0)}\n'
            for each in range(count)
        )
        (path := tmp_path / "long.toml").write_text(
            f'name = "long"\nby = {{ version = {versions} }}\n{metrics}[privacy]\nepsilon = 1.0\n'
            f'per = "30d"\n{privacy}\n[collection]\nperiod = "1d"\nmin_batch = 20000\n'
        )
        return rrproto("task", "apply", path, *flags)

    assert "18 more" in apply(30, ["1"])
    later = (40, ["1", "2"], "weight = 3")
    assert len(apply(*later, "", "--dry-run").splitlines()) < 30
    revised = apply(*later, "", "--dry-run", "--json")
    assert revised["steps"][0]["changes"][:3] == [
        "adds the questions 'm30', 'm31', 'm32', 'm33', 'm34' and 5 more",
        "'m0', 'm1', 'm2', 'm3', 'm4' and 25 more: breakdown 'version': values: adds '2'",
        "'m0': weight from 1 to 3",
    ]
    # The planner moves the local epsilon under the ceiling, which is all that a pin holds.
    assert not any("stop reporting" in each for each in revised["warnings"])
    raised = apply(*later, "max_local_epsilon = 80", "--dry-run", "--json")
    assert any("pinned max_local_epsilon of 8" in each for each in raised["warnings"])


def test_a_refused_revision_is_an_error_that_says_what_goes_on(rrproto, write):
    rrproto("task", "apply", write("refused"))
    rrproto("budget", "add", "ours", "--epsilon", 9, "--delta", 1e-5)
    moved = write("refused", privacy='epsilon = 2.0, per = "30d", budget = "ours"')
    with pytest.raises(RRProtoError, match=r"refused revision 1 .* no budget named .* goes on"):
        rrproto("task", "apply", moved)
    assert "refused revision 1" in rrproto("task", "status", "refused")


def test_a_successor_says_what_is_forfeited(rrproto, write):
    fixed = {"privacy": "epsilon = 2.0", "collection": "min_batch = 10, rounds = 7"}
    path = write("fixed", **fixed)
    path.write_text(path.read_text().replace("2.0 }]", "2.0, optional = false }]"))
    rrproto("task", "apply", path)
    printed = rrproto("task", "apply", write("fixed", "abc", **fixed))
    assert "keeps all of epsilon 2, though 6 of the 7 rounds" in printed


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--start", "2030-01-01"], "add --renew"),
        (["--renew", "monthly"], "--renew: write"),
        (["--renew", "0"], "above 0"),
        (["--renew", "1mo", "--start", "2030-01-31"], "first 28 days"),
        (["--renew", "1mo", "--start", "2030-03-01T00:00+01:00"], "counted in UTC"),
        (["--renew", "1d", "--start", "9999-01-01"], "500 years"),
    ],
)
def test_a_bad_renewal_is_explained(rrproto, flags, words):
    with pytest.raises(InputError, match=words):
        rrproto("budget", "add", "bad", "--epsilon", 1, "--delta", 1e-6, *flags)


def test_the_ledger_shows_the_window_of_any_date(rrproto):
    flags = ["--epsilon", 1, "--delta", 1e-6, "--renew", "1mo", "--start", "2030-01-15"]
    rrproto("budget", "add", "dated", *flags)
    budgets = rrproto("ledger", "--at", "2029-03-01", "--json")["budgets"]
    (dated,) = (each for each in budgets if each["name"] == "dated")
    assert (dated["window_start"][:10], dated["window_end"][:10]) == ("2029-02-15", "2029-03-15")


def test_running_services_pass_from_window_to_window_and_lose_nothing(deployment, rrproto):
    backend, db = Backend(deployment), deployment.analyzer_db
    terms = standing_terms("quick", per=Duration(1_000), period_ms=500, grace_ms=200)
    deployment.add_task(terms)
    eventually(lambda: rrproto("ledger", "--config", deployment.shuffler_config).count("quick") > 9)
    accepted = {}

    def three_windows():
        # This raises if the name is ever without a task.
        current = backend.call("GetRound", pb.GetRoundRequest(task_name="quick")).round
        place = (current.task_id.hex(), current.number)
        if not accepted.get(place):
            task = parse_task(join_pieces(read_pieces(db, current.task_id)).task)
            accepted[place] = backend.upload(upload_of(task, current.number, range(12))).accepted
        releases = [each for each in read_releases(db, "quick") if each["state"] == "published"]
        return len({each["window_start"] for each in releases}) >= 3 and releases

    releases = eventually(three_windows)
    backend.channel.close()
    # A round that got nothing for two windows, as on a slow machine, is withheld.
    found = [((each["task_id"], each["round"]), each["reports"]) for each in releases]
    assert found == [each for each in accepted.items() if each[1]][: len(found)]
    assert rrproto("task", "stop", "quick", "--json")["state"] == "stopped"


@pytest.mark.parametrize("standing", [True, False])
def test_an_unchanged_file_of_events_over_a_task_of_version_2(
    rrproto, tmp_path, monkeypatch, standing
):
    (path := tmp_path / "task.toml").write_text(
        f'name = "events-{standing}"\n[[question]]\nname = "crashed"\ntype = "boolean"\n'
        'aggregate = "any"\nby = { version = ["1", "2"] }\n'
        '[collection]\nperiod = "1d"\nmin_batch = 10\n[privacy]\nepsilon = 0.1\n'
        + 'per = "7d"\n'
        * standing
    )
    with monkeypatch.context() as patched:
        read = task_file.read_question
        patched.setattr(
            task_file, "read_question", lambda *given, **_: read(*given, as_written=not standing)
        )
        rrproto("task", "apply", path)
    applied = rrproto("task", "apply", path, "--json")
    topic = "needs version 3" if standing else "unreadable"
    (warning, *_) = (each for each in applied["warnings"] if topic in each)
    if standing:
        (step,) = applied["steps"]
        (change,) = step["changes"]
        assert step["starts"] is None and "adds the value \"unreadable\" to 'crashed'" in change
        assert "Upgrade the shuffler and the clients" in warning
    else:
        assert applied["action"] == "nothing" and "runs on as it was signed" in warning
        path.write_text(path.read_text().replace('"2"', '"2", "3"'))
        assert rrproto("task", "apply", path, "--json", "--dry-run")["action"] == "succeed"


def test_no_default_makes_a_successor_but_a_key_does(rrproto, tmp_path):
    text = (
        'name = "as-signed"\nprivacy = { epsilon = 0.1 }\ncollection = { min_batch = 1000 }\n'
        '[[question]]\nname = "os"\ntype = "category"\nvalues = ["a", "b"]\n'
    )
    (path := tmp_path / "task.toml").write_text(text + "optional = false\nother = false")
    rrproto("task", "apply", path)
    path.write_text(text)
    applied = rrproto("task", "apply", path, "--json")
    assert applied["action"] == "nothing" and "as it was signed" in applied["warnings"][0]
    path.write_text(text + "optional = true")
    assert rrproto("task", "apply", path, "--json", "--dry-run")["action"] == "succeed"


def test_a_new_task_with_permanent_noise_must_say_what_becomes_of_no_answer(rrproto, write):
    path = write("undecided", privacy="epsilon = 0.1")
    for command in ("add", "apply"):
        with pytest.raises(InputError, match="write optional = true"):
            rrproto("task", command, path)
    path.write_text(path.read_text().replace("2.0 }]", "2.0, optional = false }]"))
    first, *_ = rrproto("task", "apply", path, "--json", "--dry-run")["warnings"]
    assert "larger than its whole range" in first


def test_chosen_bins_are_the_same_when_a_file_is_applied_again(rrproto, write):
    path = write("latency")
    latency = '{ name = "ms", type = "number", min = 10, max = 60000, scale = "log" }'
    path.write_text(re.sub(r"(?m)^question = .*", f"question = [{latency}]", path.read_text()))
    rrproto("task", "apply", path)
    assert "Nothing has changed" in rrproto("task", "apply", path)
