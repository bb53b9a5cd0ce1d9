import json
import math
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

from rrproto.randomizing.krr import KaryResponse
from rrproto_cli.app import run
from rrproto_cli.local import LocalDeployment
from tests.planning.tasks import (
    BOOLEAN,
    CROWD,
    EXAMPLES,
    NO_BLANK,
    NUMBER,
    OFF,
    TEXT,
    VECTOR,
    category,
    write_task,
)

FORCED = "--design forced --p-truth 0.6666667 --p-yes 0.1666667 --p-no 0.1666667"


@pytest.fixture
def rrproto(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder, and return what it printed on both streams."""
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["rrproto", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            run()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return command


def shares(printed):
    return {each["value"]: each["share"] for each in json.loads(printed.out)["estimates"]}


def test_the_worked_survey_runs_as_its_readme_says(rrproto, tmp_path):
    folder = EXAMPLES / "survey"
    shutil.copy(folder / "task.toml", tmp_path)
    runpy.run_path(str(folder / "make_answers.py"))["write_answers"](tmp_path / "answers.csv")
    lines = (folder / "README.md").read_text(encoding="utf-8").splitlines()
    plan, simulate, audit, real = (
        line.removeprefix("rrproto ") + " --json" for line in lines if line.startswith("rrproto ")
    )
    # At this confidence the audit refutes a true claim less than once in a million runs.
    audit += " --confidence 0.9999999"
    planned, simulated, audited = (
        json.loads(rrproto(line).out) for line in (plan, simulate, audit)
    )
    # In a process of its own, since it handles signals.
    command = [sys.executable, "-m", "rrproto_cli", *shlex.split(real)]
    release = json.loads(subprocess.check_output(command))
    assert planned["privacy"]["epsilon"] == release["privacy"]["epsilon"] == 1
    assert planned["clients_needed"] > 1000
    assert sum(each["coverage"] for each in simulated["questions"]) / 3 > 0.85
    assert not audited["refuted"]
    assert release["reports"] == 12_000
    assert release["questions"][2]["mean"]["estimate"] == pytest.approx(41.7, abs=3)


def test_plan_says_where_shuffling_gains_nothing(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN + NO_BLANK, privacy=CROWD, collection="min_batch = 3")
    printed = rrproto("plan task.toml").out
    assert "Shuffling gains nothing" in printed
    assert "Hoeffding" in printed


@pytest.mark.parametrize(
    ("keys", "ceiling", "cause"),
    [("", 1.5, "local epsilon is capped"), ('design = "coin"', 8, "probabilities are given")],
)
def test_plan_says_why_the_promise_is_unspent(rrproto, tmp_path, keys, ceiling, cause):
    privacy = f"epsilon = 1\nmax_local_epsilon = {ceiling}\n{OFF}"
    write_task(tmp_path, f"{BOOLEAN}\n{keys}", privacy=privacy)
    assert f"of the promise is used, since the {cause}" in rrproto("plan task.toml").out


def test_plan_warns_of_an_expiry_that_discards_a_round(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN, collection='min_batch = 9\nperiod = "1d"\nexpires = "1d"')
    printed = rrproto("plan task.toml --json")
    assert json.loads(printed.out)["rounds"] == 1
    assert "expires too soon for its last round" in printed.err


@pytest.mark.parametrize(
    ("per", "keys", "words"),
    [
        ("7d", 'min_batch = 9\ngrace = "7d"', "Shorten grace"),
        ("1mo", 'min_batch = 9\ngrace = "29d"', "Shorten grace"),
        ("1d", "min_batch = 9", "short of min_batch (9)"),
        ("7d", 'min_batch = 9\ngrace = "6d"', None),
        ("1d", "min_batch = 1", None),
    ],
)
def test_plan_warns_of_rounds_that_clients_stop_sealing_for(rrproto, tmp_path, per, keys, words):
    privacy = f'local_epsilon = 8\nper = "{per}"'
    write_task(tmp_path, BOOLEAN, privacy=privacy, collection=f'period = "1d"\n{keys}')
    warned = " ".join(rrproto("plan task.toml").err.split())
    assert words in warned if words else not warned


def test_plan_never_shows_less_delta_than_it_promises(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN, privacy="local_epsilon = 1\ndelta = 1.0000004e-6")
    assert "delta 1.01e-06 for the whole task" in rrproto("plan task.toml").out


def test_plan_says_how_common_a_string_must_be(rrproto, tmp_path):
    write_task(tmp_path, TEXT, collection="min_batch = 100000")
    assert "% of clients hold is found" in rrproto("plan task.toml").out


def test_plan_draws_the_three_models(rrproto, tmp_path):
    pytest.importorskip("matplotlib")
    write_task(tmp_path, category(3))
    rrproto("plan task.toml --plot errors.svg")
    picture = (tmp_path / "errors.svg").read_text(encoding="utf-8")
    assert all(label in picture for label in ("No shuffler", "Shuffled", "Trusted curator"))


def test_a_plot_without_matplotlib_says_what_to_install(rrproto, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    write_task(tmp_path, category(3))
    assert "rrproto[plot]" in rrproto("plan task.toml --plot errors.png", status=2).err


def test_simulate_reads_counts_and_warns_of_a_small_batch(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN)
    (tmp_path / "data.csv").write_text("q0,n\nyes,300\nno,200\n")
    printed = rrproto("simulate task.toml data.csv --count-column n --trials 2")
    assert "2 trials of 500 clients" in printed.out
    assert "fewer than min_batch" in printed.err


def test_a_refuted_claim_fails_the_audit(rrproto, tmp_path, monkeypatch):
    monkeypatch.setattr(KaryResponse, "randomize", lambda _, inputs, __: inputs[:, None])
    write_task(tmp_path, BOOLEAN, privacy="local_epsilon = 1")
    assert "REFUTED" in rrproto("audit task.toml --samples 1000", status=1).out


def test_the_forced_response_survey_of_blair_imai_and_zhou(rrproto, tmp_path):
    (tmp_path / "a.csv").write_text("id,a\n" + "1,Yes\n" * 831 + "1,0\n" * 1604 + "1,NA\n1,\n")
    found = json.loads(rrproto(f"estimate a.csv --column a {FORCED} --json").out)
    yes = found["estimates"][1]
    assert (yes["value"], found["answers"], found["blank"]) == ("true", 2435, 2)
    assert yes["share"] == pytest.approx(0.261910, abs=1e-6)
    assert yes["stderr"] == pytest.approx(0.014413, abs=5e-6)


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ("warner --p-truth 0.75", 0.3),
        ("warner --p-truth 0.25", 0.7),
        ("coin", 0.3),
        ("unrelated --p-truth 0.5 --p-yes 0.2", 0.6),
        ("forced --p-truth 0.8 --p-yes 0.2", 0.25),
        ("krr --p-truth 0.75", 0.3),
        ("matrix --matrix m.csv", 0.5),
    ],
)
def test_each_design_is_debiased(rrproto, tmp_path, design, expected):
    (tmp_path / "a.csv").write_text("a,n\nyes,400\nno,600\n")
    (tmp_path / "m.csv").write_text("0.9,0.1\n0.3,0.7\n")
    printed = rrproto(f"estimate a.csv --column a --count-column n --design {design} --json")
    assert shares(printed)["true"] == pytest.approx(expected)


def test_values_that_nobody_reported_can_be_listed(rrproto, tmp_path):
    (tmp_path / "a.csv").write_text("a\n" + "red\n" * 5 + "RED\n" + "blue\n" * 4)
    line = "estimate a.csv --column a --design krr --p-truth 0.8 --json"
    guessed = rrproto(line)
    assert "blue, red" in guessed.err
    assert shares(guessed)["red"] == pytest.approx(0.4 / 0.6)
    assert shares(rrproto(f"{line} --values red,green,blue"))["red"] == pytest.approx(0.5 / 0.7)


@pytest.mark.parametrize(
    ("cells", "design", "words"),
    [
        ("yes\nmaybe", "coin", "row 3"),
        ("NA\nNA", "coin", "blank"),
        ("yes\nno", "warner", "--p-truth"),
        ("yes\nno", "warner --p-truth 0.5", "nothing can be estimated"),
        ("yes\nno", "warner --p-truth nan", "probability"),
        ("yes\nno", "warnr", "did you mean 'warner'"),
        ("yes\nno", "forced --p-truth 0.6 --p-yes 0.3 --p-no 0.3", "sum to 1"),
        ("red\nred", "krr --p-truth 0.8", "--values"),
    ],
)
def test_estimate_explains_bad_input(rrproto, tmp_path, cells, design, words):
    (tmp_path / "a.csv").write_text(f"a\n{cells}\n")
    assert words in rrproto(f"estimate a.csv --column a --design {design}", status=2).err


def test_plan_gives_each_questions_decoys(rrproto, tmp_path):
    privacy = 'epsilon = 1\ndecoys = "shuffler"'
    write_task(tmp_path, BOOLEAN, TEXT, privacy=privacy, collection='min_batch = 100\nask = "all"')
    found = json.loads(rrproto("plan task.toml --json").out)
    counted, uniform = (each["decoys"] for each in found["questions"])
    assert (counted["kind"], uniform["kind"]) == ("counted", "uniform")
    assert found["round_decoys"]["most"] == 3 * (len(counted["weights"]) - 1) + uniform["count"]
    assert found["privacy"]["epsilon_against_shuffler"] == found["privacy"]["local_epsilon"] > 1
    assert found["charge"]["gaussian"]


def test_plan_never_shows_a_new_window_as_free(rrproto, tmp_path):
    privacy, collection = 'epsilon = 2\nper = "30d"', 'min_batch = 1000\nperiod = "1d"'
    question = BOOLEAN + "\npermanent_epsilon = 3"
    write_task(tmp_path, question, privacy=privacy + '\ndecoys = "both"', collection=collection)
    printed = rrproto("plan task.toml")
    for words in (
        "After two windows: epsilon 2.93",
        "After one year (13 windows): epsilon 8.53",
        "After five years (61 windows): epsilon 22.2",
        "does not average out",
    ):
        assert words in " ".join(printed.out.split())
    assert not printed.err


@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ("krr --domain-size 16 --counted-decoys laplace:2", 0.9999, 1.0001),
        ("krr --domain-size 2 --counted-decoys laplace:2", 0.4999, 0.5001),
        ("krr --domain-size 16 --counted-decoys gaussian:42.25 --rounds 50", 0.999, 1.01),
        ("hashing --uniform-decoys 26000", 0.97, 1.03),
        ("hashing --uniform-decoys 0", 7.99, 8),
    ],
)
def test_the_epsilon_of_decoys(rrproto, options, low, high):
    line = f"epsilon --local-epsilon 8 --delta 1e-6 --mechanism {options}"
    assert low <= json.loads(rrproto(f"{line} --json").out)["epsilon"] <= high
    assert "local epsilon of 8" in " ".join(rrproto(line).out.split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("hashing", "give one of"),
        ("hashing --clients 5 --uniform-decoys 5", "give one of"),
        ("generic --uniform-decoys 80", "other than generic"),
        ("hashing --uniform-decoys -1", "below 0"),
        ("hashing --uniform-decoys 5 --sample-rate 0.5", "cannot be combined"),
        ("hashing --counted-decoys laplace:2", "is for --mechanism krr"),
        ("krr --domain-size 2 --counted-decoys laplace:nan", "laplace:SCALE"),
    ],
)
def test_decoys_that_have_no_epsilon_are_refused(rrproto, options, words):
    printed = rrproto(f"epsilon --local-epsilon 8 --delta 1e-6 --mechanism {options}", status=2)
    assert words in " ".join(printed.err.split())


def test_the_default_shuffler_admits_minimal_files_and_a_successor_is_warned_of(rrproto, tmp_path):
    def warnings(line):
        return json.loads(rrproto(f"{line} --json").out)["warnings"]

    with LocalDeployment(shuffler={"require_decoys": True}) as deployment:
        options = f"task.toml --config {deployment.analyzer_config}"
        write_task(tmp_path, BOOLEAN, privacy="local_epsilon = 1", collection="min_batch = 100")
        added = rrproto(f"task add {options}")
        assert "test: active" in added.out and "new name" not in added.err
        assert "own noise keeps the promise of test" in " ".join(added.out.split())
        assert warnings(f"task apply {options}") == []
        write_task(tmp_path, BOOLEAN, privacy="epsilon = 1.5", collection="min_batch = 100")
        refused_by_pin, newer, reused = warnings(f"task apply {options}")
        assert "needs version 2 of the protocol" in newer
        assert "stop reporting" in refused_by_pin and "needs a new name" in reused


def test_plan_gives_a_slots_shared_decoys(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN, TEXT + "\nweight = 3", collection='min_batch = 100\nask = "one"')
    found = json.loads(rrproto("plan task.toml --json").out)
    (slot,) = found["slots"]
    assert (slot["questions"], slot["picks"]) == (["q0", "q1"], [1, 3])
    assert (slot["decoys"]["kind"], len(slot["decoys"]["picks"])) == ("uniform", 2)
    assert found["round_decoys"]["most"] == slot["decoys"]["count"]
    assert [each["decoys"] for each in found["questions"]] == [{"kind": "shared"}] * 2
    assert [each["pick_chance"] for each in found["questions"]] == [0.25, 0.75]


def screen_lines(printed):
    return sum(math.ceil(len(line) / 100) or 1 for line in (printed.out + printed.err).splitlines())


LONG_LIST = [
    *[BOOLEAN] * 30,
    *[BOOLEAN + NO_BLANK + "\npermanent_epsilon = 4"] * 10,
    *[VECTOR] * 10,
    NUMBER + "\nby = { os = [1, 2, 3, 4, 5] }",
]


def test_a_long_plan_fits_a_screen_and_all_gives_the_rest(rrproto, tmp_path):
    write_task(tmp_path, *LONG_LIST, collection="min_batch = 100000\nask = 2")
    printed = rrproto("plan task.toml")
    assert screen_lines(printed) <= 40
    for words in (
        "each answer 2 of 51 questions",
        "number, by group",
        "The largest errors: q50 ",
        "epsilon 1 and delta 1e-06",
        "With max_local_epsilon = 16",
        "Services that collude would be held only to a local epsilon of 1",
        "apps too",
    ):
        assert words in printed.out
    assert "Likewise 'q41', 'q42', 'q43' and 6 more" in printed.err
    assert len(re.findall(r"^q\d+ ", rrproto("plan task.toml --all").out, re.M)) == 51
    assert len(rrproto("plan task.toml --question nothing", status=2).err) < 120


def test_the_cost_of_blanks_names_its_keys_and_is_left_out_where_there_is_none(rrproto, tmp_path):
    write_task(tmp_path, BOOLEAN, collection="min_batch = 2000")
    cost = r"\(`optional`, `other`\) changes the error by \+\d\d% \(\+\d\d% if rare\)"
    assert re.search(cost, rrproto("plan task.toml").out)
    write_task(tmp_path, 'type = "signature"', collection="min_batch = 200000")
    assert json.loads(rrproto("plan task.toml --json").out)["advice"]["blanks"]
    assert "`optional`" not in rrproto("plan task.toml").out


def test_a_hopeless_long_list_is_warned_of_once(rrproto, tmp_path):
    write_task(tmp_path, *[BOOLEAN] * 200, privacy="epsilon = 0.1", collection="min_batch = 10")
    printed = rrproto("plan task.toml")
    assert screen_lines(printed) <= 40
    assert printed.err.count("will tell you nothing") == 1 and "and 196 more" in printed.err


def test_a_long_simulation_and_audit_fit_a_screen(rrproto, tmp_path):
    write_task(tmp_path, *[BOOLEAN] * 60, collection="min_batch = 5000")
    header = ",".join(f"q{i}" for i in range(60))
    (tmp_path / "data.csv").write_text(f"{header},n\n{'yes,' * 60}2500\n{'no,' * 60}2500\n")
    line = "simulate task.toml data.csv --count-column n --trials 2"
    printed = rrproto(line)
    assert screen_lines(printed) <= 20 and re.search(r"^boolean +60 ", printed.out, re.M)
    assert len(re.findall(r"^q\d+ ", rrproto(f"{line} --all").out, re.M)) == 60
    audited = rrproto("audit task.toml --samples 1000 --confidence 0.9999999")
    assert screen_lines(audited) <= 20
    assert "q0 and 59 like it" in audited.out and "(which are picked)" in audited.out


@pytest.mark.parametrize("ask", ['"all"', 5])
def test_a_weight_that_does_nothing_is_warned_of(rrproto, tmp_path, ask):
    write_task(
        tmp_path, BOOLEAN + "\nweight = 3", BOOLEAN, collection=f"min_batch = 999\nask = {ask}"
    )
    printed = rrproto("plan task.toml")
    assert "answer every question" in printed.out and "`weight` has no effect" in printed.err


def test_a_long_list_is_applied_and_revised_in_a_screen(rrproto, tmp_path):
    def write(*questions, people):
        collection = f'min_batch = {people}\nperiod = "1d"\nask = "one"'
        write_task(tmp_path, *questions, privacy='epsilon = 2\nper = "30d"', collection=collection)

    with LocalDeployment() as deployment:
        line = f"task apply task.toml --config {deployment.analyzer_config}"
        write(*[category(3) + "\npermanent_epsilon = 3\nother = false"] * 60, people=50_000)
        assert screen_lines(rrproto(line)) <= 30
        revised = [category(4 + i % 12) + "\npermanent_epsilon = 3" for i in range(60)]
        write(*revised, *[BOOLEAN] * 60, people=60_000)
        printed = rrproto(f"{line} --dry-run")
        assert screen_lines(printed) <= 40
        assert "min_batch from 50000 to 60000" in printed.out
        assert "and 4 more changes, which --json lists" in printed.out
        assert printed.err.count("gets a new permanent draw") == 1
        warnings = json.loads(rrproto(f"{line} --dry-run --json").out)["warnings"]
        assert sum("gets a new permanent draw" in each for each in warnings) == 60


def test_a_latency_and_a_funnel_are_planned_in_their_own_terms(rrproto, tmp_path):
    latency = 'type = "number"\nmin = 10\nmax = 60000\nscale = "log"\nquantiles = [0.5, 0.999]'
    write_task(
        tmp_path,
        latency,
        'type = "funnel"\nsteps = ["a", "b"]',
        privacy=CROWD,
        collection="min_batch = 100000",
    )
    printed = " ".join(rrproto("plan task.toml").out.split())
    assert re.search(r"its error is relative, .*p50 at 775: [\d.]+%, p99.9 at 22,300: ", printed)
    assert "q1: a conversion from a step that 10% reach has an error of up to" in printed
