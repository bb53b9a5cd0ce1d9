"""`task list`, `task status` and `task stop`, with the analyzer's config.

The shuffler's operator can stop a task too.
"""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from rrproto.rounding import round_up
from rrproto_cli.commands import options
from rrproto_cli.commands.rounds import stop_at_shuffler
from rrproto_cli.output.terminal import err, print_json, print_table, say

if TYPE_CHECKING:
    from rrproto.service.database.connection import Database
    from rrproto_analyzer.tasks.forfeits import Forfeit
    from rrproto_analyzer.tasks.status import TaskStatus

WaitOption: TypeAlias = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the shuffler's word.")
]


def list_all(config: options.AnalyzerConfig, as_json: options.Json = False) -> None:
    """List every task, oldest first."""
    from rrproto_analyzer.tasks.status import list_tasks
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
                f"{task.standing.releases:,}"
                if task.standing
                else f"{task.rounds_released} of {task.rounds}",
                round_up(task.epsilon) + (f" per {task.standing.per}" if task.standing else ""),
                round_up(task.delta),
                round_up(task.local_epsilon),
            )
            for task in tasks
        ]
        print_table(("task", "id", "state", "released", "epsilon", "delta", "local epsilon"), rows)
        say(_limits_of_promise(tasks))


def status(
    name: options.TaskName, config: options.AnalyzerConfig, as_json: options.Json = False
) -> None:
    """Say where a task stands, and what its next result is waiting for."""
    from rrproto_cli.databases import analyzer_database

    with analyzer_database(config) as db:
        show(db, name, as_json)


def stop(
    name: options.TaskName,
    config: options.ServiceConfig,
    wait: WaitOption = 30,
    as_json: options.Json = False,
) -> None:
    """Stop a task. Reports that were never cut are deleted; cut rounds are still published."""
    from rrproto.config import read_toml
    from rrproto_analyzer.tasks.ending import request_stop
    from rrproto_analyzer.tasks.forfeits import forfeit_on_stop
    from rrproto_analyzer.tasks.records import live_tasks, task_in_force
    from rrproto_cli.databases import analyzer_database

    if read_toml(config).get("role") == "shuffler":
        stop_at_shuffler(name, config, as_json)
        return

    def ended() -> bool:
        with db.read() as connection:
            return not live_tasks(connection, name)

    with analyzer_database(config) as db:
        running = task_in_force(db, name, service_time(db))
        request_stop(db, name)
        wait_until(ended, wait)
        forfeit = forfeit_on_stop(db, running) if running.live_name else None
        if as_json:
            print_json({**status_document(db, name), "forfeited": forfeit and asdict(forfeit)})
            return
        show(db, name, as_json)
        if forfeit or (running.live_name and ended()):
            say(forfeit_words(forfeit))


def service_time(db: "Database") -> int:
    from rrproto.service.clocks import recorded_time

    return recorded_time(db)


def wait_until(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with err.status("Waiting for the shuffler"):
        while not done() and time.monotonic() < deadline:
            time.sleep(0.1)


def forfeit_words(forfeit: "Forfeit | None") -> str:
    if forfeit is None:
        return "No budget is forfeited."
    return (
        f"Forfeited: the budget {forfeit.budget!r} keeps all of epsilon "
        f"{round_up(forfeit.epsilon)}, though {forfeit.rounds_unused:,} of the "
        f"{forfeit.rounds:,} rounds that it paid for will not run."
    )


def status_document(db: "Database", name: str) -> dict[str, object]:
    from rrproto_analyzer.status import notes, problems
    from rrproto_analyzer.tasks.status import task_status

    now_ms = service_time(db)
    task = asdict(task_status(db, name))
    return {**task, "problems": problems(db, now_ms), "notes": notes(db, now_ms)}


def show(db: "Database", name: str, as_json: bool) -> None:
    from rrproto_analyzer.status import notes, problems
    from rrproto_analyzer.tasks.status import task_status

    if as_json:
        print_json(status_document(db, name))
        return
    task = task_status(db, name)
    released = f"{task.rounds_released} of {task.rounds} rounds released"
    if standing := task.standing:
        released = (
            f"revision {standing.revision}, {released} in the window from "
            f"{standing.window_start} to {standing.window_end}, and {standing.releases:,} in all"
        )
    say(f"{task.name}: {task.state}, {released}")
    say(f"Id {task.task_id}")
    each = f" for each window of {standing.per}" if standing else ""
    say(
        f"Promise: epsilon {round_up(task.epsilon)} and delta {round_up(task.delta)}{each}, on the "
        f"budget {task.budget!r}; local epsilon {round_up(task.local_epsilon)} a round."
    )
    say(_limits_of_promise([task]))
    now_ms = service_time(db)
    for sentence in (task.explanation, *problems(db, now_ms), *notes(db, now_ms)):
        say(sentence)


def _limits_of_promise(tasks: Collection["TaskStatus"]) -> str:
    def is_local(task: "TaskStatus") -> bool:
        return task.decoys == "off" and task.local_epsilon * task.rounds <= task.epsilon

    sentences = []
    if others := [task for task in tasks if not is_local(task)]:
        sentences.append(_what_defeats(others))
    if local := _names(filter(is_local, tasks)):
        sentences.append(f"The clients' own noise keeps the promise of {local}, whoever cheats.")
    if any(task.standing for task in tasks):
        sentences.append("Windows add up: each release gives the total to date.")
    return " ".join(sentences)


def _names(tasks: Iterable["TaskStatus"]) -> str:
    return ", ".join(dict.fromkeys(task.name for task in tasks))


def _what_defeats(tasks: Collection["TaskStatus"]) -> str:
    words = "Services that collude defeat a promise"
    if any(task.decoys == "off" for task in tasks):
        words = "Forged users defeat a promise, and so do services that collude"
    if sampled := _names(task for task in tasks if task.sampled):
        words += f". Where it samples ({sampled}), so can a shuffler that reads the results"
    if known := _names(task for task in tasks if task.decoys == "shuffler"):
        words += f". Where only the shuffler adds decoys ({known}), so can that alone"
    return f"{words}. Only the local epsilon then protects a person."
