"""One round of a task on this machine, through both real services."""

import signal
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rrproto.errors import InputError
from rrproto.planning import TaskFile, read_task_file
from rrproto.protocol.pin import Pin
from rrproto.protocol.release import Release
from rrproto.protocol.task import Schedule
from rrproto.questions.decoy_draws import most_decoys
from rrproto.rounding import round_up
from rrproto_cli.files.answers import Block
from rrproto_cli.files.people import people_to_try
from rrproto_cli.files.source import DataFile
from rrproto_cli.files.truth import Truth
from rrproto_cli.local import LocalDeployment
from rrproto_cli.output.release import print_release
from rrproto_cli.output.terminal import print_json, warn
from rrproto_cli.sending import quiet_client, send
from rrproto_cli.task_plans import make_plan
from rrproto_cli.trial import census

CAVEAT = (
    "One machine played every party here, which protects people only against readers of the "
    "result. Real use needs a shuffler and an analyzer under separate operators."
)

_STALL_SECONDS = 120
# Generous, since a service that dies ends the wait by itself.
_RELEASE_SECONDS = 600
_RELEASE_SECONDS_PER_REPORT = 0.005


def run_demo(as_json: bool) -> None:
    with tempfile.NamedTemporaryFile("w", prefix="rrproto-", suffix=".toml") as file:
        file.write(census.TASK_FILE)
        file.flush()
        task_file = read_task_file(file.name)
    counts = np.array(list(census.EDUCATION.values()), dtype=np.int64)
    warn(f"Asking {counts.sum():,} people for their education ({census.CREDIT}).")
    block = Block({"education": list(census.EDUCATION)}, counts)
    _run(task_file, [block], int(counts.sum()), as_json)


def run_file(
    task_path: Path,
    data: DataFile,
    count_column: str | None,
    id_column: str | None,
    users: Path | None,
    as_json: bool,
) -> None:
    task_file = read_task_file(task_path)
    file = people_to_try(data, task_file.questions, count_column, id_column, users)
    if file.clients < task_file.min_batch:
        raise InputError(
            f"{data} has {file.clients:,} people, and the task's min_batch is "
            f"{task_file.min_batch:,}; lower min_batch, which adds noise, or give more rows"
        )
    _run(task_file, file.blocks(), file.clients, as_json)


def _run(task_file: TaskFile, blocks: Iterable[Block], clients: int, as_json: bool) -> None:
    # As for Ctrl-C, so that everything is cleaned up by the time this process ends.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    truth = Truth(task_file.questions)
    release = _collect(task_file, blocks if as_json else truth.watch(blocks), clients)
    if as_json:
        print_json(release)
    else:
        warn("")
        print_release(release, truth.figures())
    warn(CAVEAT)


def _collect(task_file: TaskFile, blocks: Iterable[Block], clients: int) -> Release:
    warn("Planning the task.")
    plan = make_plan(task_file)
    terms = plan.terms
    # Times could only delay this round or end it early. The promise does not depend on them.
    untimed = Schedule(min_batch=terms.schedule.min_batch, rounds=terms.schedule.rounds)
    if terms.promise.per:
        warn(
            f"The whole file is the first round of one window of {terms.promise.per}, and the "
            "promise below is for that window alone."
        )
    elif untimed != terms.schedule or untimed.rounds > 1:
        warn("The whole file is the task's first round; its times and close_at do not apply here.")
    terms = replace(terms, schedule=untimed, promise=replace(terms.promise, per=None))
    warn("Starting a shuffler and an analyzer on loopback.")
    with LocalDeployment.for_task(terms) as deployment:
        deployment.add_task(replace(plan, terms=terms))
        local_epsilon = round_up(terms.questionnaire.local_epsilon)
        warn(f"Sending sealed reports for {clients:,} people, at local epsilon {local_epsilon}.")
        with quiet_client(deployment.client_config, Pin.of_terms(terms)) as client:
            send(client, terms.name, 0, blocks, clients, _STALL_SECONDS, deployment.check_alive)
        warn("Shuffling, opening and estimating.")
        deployment.close_round(terms.name)
        reports = clients * terms.questionnaire.sub_batches + most_decoys(terms)
        timeout = _RELEASE_SECONDS + reports * _RELEASE_SECONDS_PER_REPORT
        return deployment.wait_for_release(terms.name, timeout=timeout)
