"""`task add`, `task list`, `task status` and `task stop`, with the analyzer's config.

The shuffler's operator can stop a task too.
"""

import time
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from rrproto.clock import now_ms
from rrproto.errors import RRProtoError
from rrproto.rounding import round_up
from rrproto_cli.commands.rounds import stop_at_shuffler
from rrproto_cli.output.terminal import (
    AnalyzerConfigOption,
    JsonOption,
    ServiceConfigOption,
    err,
    print_json,
    print_table,
    say,
    warn,
)

if TYPE_CHECKING:
    from rrproto.service.database.connection import Database
    from rrproto_analyzer.tasks.registry import TaskStatus

_Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="The task's name.")]
_Wait: TypeAlias = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the shuffler's word.")
]


def add(
    task_file: Annotated[Path, typer.Argument(metavar="TASK.toml", help="The task file.")],
    config: AnalyzerConfigOption,
    wait: _Wait = 30,
    as_json: JsonOption = False,
) -> None:
    """Plan and sign a task, charge its budget, and wait for the shuffler to admit it."""
    from rrproto.planning import plan_task, read_task_file
    from rrproto.planning.expiry import expiry_warning
    from rrproto.service.keys import Keys
    from rrproto_analyzer.config import AnalyzerConfig
    from rrproto_analyzer.tasks.registry import register_task
    from rrproto_cli.databases import analyzer_database

    keys = Keys.load(AnalyzerConfig.load(config))
    with err.status("Planning"):
        terms = plan_task(read_task_file(task_file))
    if warning := expiry_warning(terms.schedule, now_ms()):
        warn(warning)
    with analyzer_database(config) as db:
        register_task(db, keys, terms, now_ms())
        current = _wait_while(db, terms.name, {"pending"}, wait)
        if current.state == "refused":
            raise RRProtoError(f"the shuffler refused {terms.name!r}: {current.reason}")
        _show(db, current, as_json)


def list_all(config: AnalyzerConfigOption, as_json: JsonOption = False) -> None:
    """List every task, oldest first."""
    from rrproto_analyzer.tasks.registry import list_tasks
    from rrproto_cli.databases import analyzer_database

    with analyzer_database(config) as db:
        tasks = list_tasks(db)
    if as_json:
        print_json({"tasks": [asdict(task) for task in tasks]})
    elif not tasks:
        say("There are no tasks yet; add one with `rrproto task add`.")
    else:
        rows = [
            (
                task.name,
                task.task_id[:8],
                task.state,
                f"{task.rounds_released} of {task.rounds}",
                round_up(task.epsilon),
                round_up(task.delta),
                round_up(task.local_epsilon),
            )
            for task in tasks
        ]
        print_table(("task", "id", "state", "released", "epsilon", "delta", "local epsilon"), rows)
        say(_limits_of_promise(tasks))


def status(name: _Name, config: AnalyzerConfigOption, as_json: JsonOption = False) -> None:
    """Say where a task stands, and what its next result is waiting for."""
    from rrproto_analyzer.tasks.registry import task_status
    from rrproto_cli.databases import analyzer_database

    with analyzer_database(config) as db:
        _show(db, task_status(db, name), as_json)


def stop(
    name: _Name, config: ServiceConfigOption, wait: _Wait = 30, as_json: JsonOption = False
) -> None:
    """Stop a task. Reports that were never cut are deleted; cut rounds are still published."""
    from rrproto.config import read_toml
    from rrproto_analyzer.tasks.registry import request_stop
    from rrproto_cli.databases import analyzer_database

    if read_toml(config).get("role") == "shuffler":
        stop_at_shuffler(name, config, as_json)
        return
    with analyzer_database(config) as db:
        request_stop(db, name)
        _show(db, _wait_while(db, name, {"pending", "active"}, wait), as_json)


def _wait_while(db: "Database", name: str, states: Collection[str], seconds: float) -> "TaskStatus":
    from rrproto_analyzer.tasks.registry import task_status

    deadline = time.monotonic() + seconds
    with err.status("Waiting for the shuffler"):
        while (current := task_status(db, name)).state in states and time.monotonic() < deadline:
            time.sleep(0.1)
    return current


def _limits_of_promise(tasks: Collection["TaskStatus"]) -> str:
    words = "Forged users defeat a promise, and so do services that collude"
    if sampled := ", ".join(dict.fromkeys(task.name for task in tasks if task.sampled)):
        words += f". Where it samples ({sampled}), so can a shuffler that reads the results"
    return f"{words}. The local epsilon is then left."


def _show(db: "Database", task: "TaskStatus", as_json: bool) -> None:
    from rrproto_analyzer.status import problems

    troubles = problems(db, now_ms())
    if as_json:
        print_json({**asdict(task), "problems": troubles})
        return
    say(f"{task.name}: {task.state}, {task.rounds_released} of {task.rounds} rounds released")
    say(f"Id {task.task_id}")
    say(
        f"Promise: epsilon {round_up(task.epsilon)} and delta {round_up(task.delta)}, on the "
        f"budget {task.budget!r}; local epsilon {round_up(task.local_epsilon)} a round."
    )
    say(_limits_of_promise([task]))
    for sentence in (task.explanation, *troubles):
        say(sentence)
