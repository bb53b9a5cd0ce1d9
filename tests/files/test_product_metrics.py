"""The commands on a task with a funnel, a signature and a latency."""

import re

from rrproto.planning import read_task_file
from rrproto_analyzer.tasks.revising import Step
from rrproto_cli.output.changes import describe_step, pin_warnings, print_moved_errors
from rrproto_cli.task_plans import make_plan

TASK = """
name = "product"
privacy = { local_epsilon = 12.0, max_local_epsilon = 36.0 }
collection = { min_batch = 200, ask = "all" }

[[question]]
name = "crash"
type = "signature"
bits = 12

[[question]]
name = "checkout"
type = "funnel"
steps = ["cart", "paid"]

[[question]]
name = "startup_ms"
type = "number"
aggregate = "sample"
min = 10
max = 60000
scale = "log"
quantiles = [0.5]
"""


def test_run_folds_latencies_and_names_the_buckets(rrproto, write):
    rows = [f"{user},,cart,{400 + user}\n" for user in range(200)]
    rows += [f"{user},KeyError,paid,\n" for user in range(100)]
    data = write("id,crash,checkout,startup_ms\n" + "".join(rows))
    outcome = rrproto("run", write(TASK, "task.toml"), data, "--id-column", "id", "--all-active")
    assert outcome.status == 0, outcome.err
    assert re.search(r"(?m)^[0-9a-f]{5} KeyError .* to .* 50\.0*%", outcome.out)
    assert re.search(r"(?m)^p50 .* (499|500)\b", outcome.out)


def test_a_log_scale_s_error_is_said_to_be_relative(rrproto, write, capsys):
    log = TASK.replace("local_epsilon = 12.0", "local_epsilon = 0.5")
    outcome = rrproto("plan", write(log, "task.toml"))
    assert "larger than its quantiles themselves" in outcome.err
    assert "crash: its error is for a rare signature" in outcome.out
    before, after = (
        make_plan(read_task_file(write(text, "task.toml")))
        for text in (TASK.replace('"log"', '"linear"'), TASK)
    )
    step = describe_step(Step(before, after))
    assert (step["relative_before"], step["relative_after"]) == ([], ["startup_ms"])
    print_moved_errors(step)
    assert re.search(r"startup_ms +[\d.e+]+ +[\d.]+% of a quantile", capsys.readouterr().out)


def test_a_revision_says_that_a_new_step_silences_present_apps(write):
    revised = TASK.replace('"cart", ', '"cart", "review", ').replace('"log"', '"linear"')
    old, new = (make_plan(read_task_file(write(text, "task.toml"))) for text in (TASK, revised))
    warning, *_ = pin_warnings([Step(old, new)])
    assert "no answer to 'checkout'" in warning and "do not know 'review'" in warning
    assert not any("no answer" in each for each in pin_warnings([Step(new, old)]))
    assert "'startup_ms': scale from 'log' to 'linear'" in describe_step(Step(old, new))["changes"]
