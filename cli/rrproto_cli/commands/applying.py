"""`task add` and `task apply`, with the analyzer's config."""

from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rrproto.clock import format_time
from rrproto.errors import InputError, RRProtoError
from rrproto_cli.commands import options
from rrproto_cli.commands.tasks import (
    WaitOption,
    forfeit_words,
    service_time,
    show,
    status_document,
    wait_until,
)
from rrproto_cli.output.long_lists import folded
from rrproto_cli.output.terminal import err, print_json, say, warn

if TYPE_CHECKING:
    from rrproto.service.database.connection import Database
    from rrproto.task_files.task_file import TaskFile
    from rrproto_analyzer.tasks.revising import Committed, Plan, Proposal
    from rrproto_cli.output.changes import StepDocument

_CHANGES_SHOWN = 8


def add(
    task_file: options.TaskFile,
    config: options.AnalyzerConfig,
    wait: WaitOption = 30,
    as_json: options.Json = False,
) -> None:
    """Plan and sign a task, charge its budget, and wait for the shuffler to admit it."""
    from rrproto.planning.advice import check_new_task
    from rrproto_analyzer.tasks.revising import propose_addition
    from rrproto_cli.databases import analyzer_database
    from rrproto_cli.output.changes import print_pin_need, print_start

    with analyzer_database(config) as db:
        file, plan, _ = _plan(db, task_file)
        check_new_task(file)
        proposal = propose_addition(db, plan, service_time(db))
        reuse = _name_reuse(db, proposal)
        committed = commit_proposal(db, config, proposal, dry_run=False)
        for warning in folded(_warnings(db, proposal, committed, reuse)):
            warn(warning)
        if not as_json:
            print_start(proposal.steps[-1])
        await_verdict(db, config, proposal, committed, wait)
        show(db, plan.terms.name, as_json)
    if not as_json:
        print_pin_need(plan.terms, task_file)


def apply(
    task_file: options.TaskFile,
    config: options.AnalyzerConfig,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    wait: WaitOption = 30,
    as_json: options.Json = False,
) -> None:
    """Make a name run what its file says. It is added, left alone, or revised from the next round.

    A task without `per` gets a successor, which has a charge of its own.
    """
    from rrproto.planning.advice import check_new_task
    from rrproto_analyzer.tasks.revising import propose
    from rrproto_analyzer.tasks.status import explain_budget
    from rrproto_cli.databases import analyzer_database
    from rrproto_cli.output.changes import print_pin_need
    from rrproto_cli.task_plans import plan_within

    with analyzer_database(config) as db:
        file, plan, said = _plan(db, task_file)
        with err.status("Comparing"):
            proposal = propose(db, plan, partial(plan_within, file), service_time(db))
            if proposal.action == "add":
                check_new_task(file)
            proposal, kept = _without_needless_successor(db, proposal, file)
            reuse = _name_reuse(db, proposal)
            committed = commit_proposal(db, config, proposal, dry_run=dry_run)
        warnings = kept + _warnings(db, proposal, committed, reuse)
        document = _document(db, proposal, committed, said + warnings, dry_run=dry_run)
        for warning in folded(warnings):
            warn(warning)
        if not as_json:
            _print(document, proposal)
            print_pin_need(plan.terms, task_file)
        if not dry_run:
            await_verdict(db, config, proposal, committed, wait)
        if as_json:
            print_json({**document, "status": None if dry_run else status_document(db, file.name)})
        elif dry_run:
            for sentence in explain_budget(committed.outlook, service_time(db)):
                say(sentence)
            say("This was a dry run: nothing was signed or charged.")
        else:
            show(db, file.name, as_json)


def _plan(db: "Database", path: Path) -> tuple["TaskFile", "Plan", list[str]]:
    """Also returns the warnings that it has given."""
    from rrproto.planning import read_task_file
    from rrproto.planning.advice import (
        range_warnings,
        schedule_warnings,
        unstated_warnings,
        weight_warnings,
    )
    from rrproto_cli.task_plans import make_plan

    with err.status("Planning"):
        task_file = read_task_file(path)
        plan = make_plan(task_file)
    warnings = range_warnings(plan.terms) + unstated_warnings(task_file.requests)
    warnings += weight_warnings(task_file, plan.terms)
    for warning in warnings + schedule_warnings(plan.terms, service_time(db)):
        warn(warning)
    return task_file, plan, warnings


def _without_needless_successor(
    db: "Database", proposal: "Proposal", file: "TaskFile"
) -> tuple["Proposal", list[str]]:
    """A successor is charged anew and pinned clients refuse it, so no default may cause one."""
    from rrproto.planning.reading import read_as_written
    from rrproto_analyzer.tasks.revising import propose
    from rrproto_cli.task_plans import make_plan, plan_within

    if proposal.action != "succeed" or file.privacy.per:
        return proposal, []
    with suppress(InputError):  # it is no task without the defaults
        bare = read_as_written(file.path)
        kept = propose(db, make_plan(bare), partial(plan_within, bare), service_time(db))
        if kept.action in ("nothing", "describe"):
            return kept, [
                'The task runs on as it was signed, without the "no answer", `other` or '
                '"unreadable" that its file now gets by default, so an absent or unlisted answer '
                "can bias it. Only a task with privacy.per can gain those in a revision. A task "
                "under a new name has them."
            ]
    return proposal, []


def commit_proposal(
    db: "Database", config: Path, proposal: "Proposal", *, dry_run: bool
) -> "Committed":
    from rrproto.service.keys import Keys
    from rrproto_analyzer.config import AnalyzerConfig
    from rrproto_analyzer.tasks.revising import commit

    return commit(
        db, Keys.load(AnalyzerConfig.load(config)), proposal, service_time(db), dry_run=dry_run
    )


def await_verdict(
    db: "Database", config: Path, proposal: "Proposal", committed: "Committed", seconds: float
) -> None:
    """Raise if the shuffler refuses a new task, and otherwise sign the windows that follow."""
    from rrproto.service.keys import Keys
    from rrproto_analyzer.config import AnalyzerConfig
    from rrproto_analyzer.tasks.records import TaskRecord, task_record
    from rrproto_analyzer.tasks.signing_ahead import WindowSigner

    def current() -> list[TaskRecord]:
        with db.read() as connection:
            return [task_record(connection, task.id) for task in committed.tasks]

    name = proposal.plan.terms.name
    wait_until(lambda: all(task.state != "pending" for task in current()), seconds)
    for task in current():
        if task.state == "refused":
            what = f"revision {task.revision} of {name!r}" if task.revision else repr(name)
            rest = " What was admitted before goes on." if proposal.basis else ""
            raise RRProtoError(f"the shuffler refused {what}: {task.reason.rstrip('.')}.{rest}")
    settings = AnalyzerConfig.load(config)
    signer = WindowSigner(
        db, Keys.load(settings), partial(service_time, db), settings.sign_ahead_days
    )
    signer.sign_for(name, retry_now=True)


def _name_reuse(db: "Database", proposal: "Proposal") -> list[str]:
    """Warn of a task that follows one which clients may have reported to under a survey's pin."""
    from rrproto_analyzer.tasks.status import list_tasks

    terms = proposal.plan.terms
    if terms.promise.per or not proposal.steps:
        return []
    if all(task.name != terms.name or task.state == "refused" for task in list_tasks(db)):
        return []
    return [
        f"An earlier task is named {terms.name!r}. Clients that pin it and have reported to it "
        "refuse a successor, so a survey that has collected needs a new name."
    ]


def _warnings(
    db: "Database", proposal: "Proposal", committed: "Committed", reuse: list[str]
) -> list[str]:
    from rrproto_cli.output.changes import permanent_warnings, pin_warnings, version_warnings

    steps = proposal.steps
    return [
        *permanent_warnings(steps),
        *pin_warnings(steps),
        *version_warnings(steps),
        *reuse,
        *_cut_short(proposal, committed, service_time(db)),
    ]


def _cut_short(proposal: "Proposal", committed: "Committed", now_ms: int) -> list[str]:
    """Warn of a task whose last rounds would open after its budget has renewed."""
    warnings = []
    for step, task in zip(proposal.steps, committed.tasks, strict=True):
        schedule = step.after.terms.schedule
        if task.open_until_ms and schedule.period:
            in_time = schedule.period.count(schedule.start_ms or now_ms, task.open_until_ms - 1) + 1
            if in_time < schedule.rounds:
                warnings.append(
                    f"Its budget renews at {format_time(task.open_until_ms)}, and it opens no "
                    f"round after that: about {in_time:,} of its {schedule.rounds:,} will run. "
                    "A task with privacy.per goes on."
                )
    return warnings


def _document(
    db: "Database",
    proposal: "Proposal",
    committed: "Committed",
    warnings: list[str],
    *,
    dry_run: bool,
) -> dict[str, Any]:
    from rrproto_analyzer.tasks.forfeits import forfeit_to_successor
    from rrproto_cli.output import changes

    forfeit = None
    if proposal.action == "succeed" and proposal.basis:
        forfeit = forfeit_to_successor(db, proposal.basis)
    runs_out_ms = committed.outlook and committed.outlook.budget_runs_out_ms
    return {
        "name": proposal.plan.terms.name,
        "action": proposal.action,
        "dry_run": dry_run,
        "steps": list(map(changes.describe_step, proposal.steps)),
        "warnings": warnings,
        "forfeited": forfeit and asdict(forfeit),
        "budget_runs_out": format_time(runs_out_ms) if runs_out_ms else None,
    }


def _print(document: dict[str, Any], proposal: "Proposal") -> None:
    from rrproto_analyzer.tasks.forfeits import Forfeit
    from rrproto_cli.output import changes

    name, action = document["name"], document["action"]
    steps = list(map(_shortened, document["steps"]))
    if action == "nothing":
        say(f"Nothing has changed in {name!r}.")
    elif action == "describe":
        say(f"Only descriptions have changed in {name!r}, which needs no revision.")
    elif action == "add":
        say(f"{name!r} is a new task.")
        changes.print_start(proposal.steps[-1])
        changes.print_errors(steps[0])
    elif action == "succeed":
        changes.print_step(steps[0], f"A successor to {name!r}, with its own charge")
        say(forfeit_words(document["forfeited"] and Forfeit(**document["forfeited"])))
    else:
        for step in steps:
            changes.print_step(step, f"Revision {step['revision']} of {name!r}")


def _shortened(step: "StepDocument") -> "StepDocument":
    """Keep every change of a setting. One within questions begins with a quoted name."""
    within = [change for change in step["changes"] if change.startswith(("'", '"'))]
    if not (hidden := set(within[_CHANGES_SHOWN:])):
        return step
    kept = [change for change in step["changes"] if change not in hidden]
    return {**step, "changes": [*kept, f"and {len(hidden):,} more changes, which --json lists"]}
