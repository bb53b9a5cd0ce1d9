"""Registering, stopping and ending tasks, and saying where they stand."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.accounting.task_cost import task_cost
from rrproto.errors import InputError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto.protocol.sealing import report_bytes
from rrproto.protocol.signing import sign_task, task_id
from rrproto.protocol.task import Terms, check_name
from rrproto.randomness import CERTAIN
from rrproto.service.database import ledger
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_record, as_records
from rrproto.service.database.signed_tasks import store_pieces
from rrproto.service.keys import Keys
from rrproto.service.states import TaskState, explain_round, explain_task
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer.schema import batches, releases, round_keys, tasks


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """A row of `tasks`, where the columns are explained."""

    id: TaskId
    name: str
    live_name: str | None
    state: str
    reason: str
    stop_requested: bool
    last_word: bytes
    rounds_cut: int
    budget: str
    epsilon: float
    delta: float
    local_epsilon: float
    rounds: int
    min_batch: int
    close_at: int | None
    sampled: bool
    sub_batches: int
    report_bytes: int
    masked_bytes: int


@dataclass(frozen=True, kw_only=True)
class TaskStatus:
    """A task as the analyst sees it."""

    name: str
    task_id: str
    state: TaskState
    reason: str
    explanation: str
    budget: str
    epsilon: float
    delta: float
    local_epsilon: float
    sampled: bool
    min_batch: int
    rounds: int
    rounds_released: int


def register_task(db: Database, keys: Keys, terms: Terms, now_ms: int) -> TaskId:
    """Reserve a task's cost, make its keys and sign it; all of that or nothing. Returns its id."""
    cost = task_cost(terms, ledger.find_budget(db, terms.promise.budget).rule)
    # Rule 7: each round gets one key, and the signature binds it to the task.
    pairs = [keys.new_round_key() for _ in range(terms.schedule.rounds)]
    signed = sign_task(terms, [public for public, _ in pairs], keys.identity)
    new_id = task_id(signed)
    insert = db.insert(tasks).values(id=new_id, created_at_ms=now_ms, **_columns(terms))
    with db.write() as connection:
        if connection.scalar(insert.on_conflict_do_nothing().returning(tasks.c.id)) is None:
            raise InputError(
                f"a live task is named {terms.name!r} already; choose another name, or end it "
                f"with `rrproto task stop {terms.name}`"
            )
        if (connection.scalar(sa.select(sa.func.count(tasks.c.live_name))) or 0) > MAX_LIVE_TASKS:
            raise InputError(f"at most {MAX_LIVE_TASKS:,} tasks can be live; stop one first")
        # Rule 10: the task exists only together with its charge.
        ledger.reserve(connection, new_id, terms, cost, now_ms)
        store_pieces(connection, new_id, signed)
        connection.execute(
            sa.insert(round_keys),
            [
                {"task_id": new_id, "number": number, "wrapped_key": wrapped}
                for number, (_, wrapped) in enumerate(pairs)
            ],
        )
    return new_id


def request_stop(db: Database, name: str) -> None:
    """Ask the shuffler to stop a task. It ends, and frees budget, only on the shuffler's word."""
    task = find_task(db, name)
    with db.write() as connection:
        live = (tasks.c.id == task.id) & tasks.c.live_name.is_not(None)
        connection.execute(sa.update(tasks).where(live).values(stop_requested=True))


def lock_task(connection: sa.Connection, wanted_id: TaskId) -> TaskRecord | None:
    query = sa.select(tasks).where(tasks.c.id == wanted_id).with_for_update()
    row = connection.execute(query).first()
    return as_record(TaskRecord, row) if row else None


def end_task(
    connection: sa.Connection, task: TaskRecord, state: TaskState, rounds_cut: int
) -> None:
    """End a locked, live task: delete the keys of rounds never cut and settle its charge."""
    ended = {"state": state, "live_name": None, "rounds_cut": rounds_cut, "last_word": b""}
    connection.execute(sa.update(tasks).where(tasks.c.id == task.id).values(ended))
    never_cut = (round_keys.c.task_id == task.id) & (round_keys.c.number >= rounds_cut)
    connection.execute(sa.delete(round_keys).where(never_cut))
    ledger.record_cut(connection, task.id, rounds_cut)
    ledger.settle(connection, task.id, refund=state != TaskState.RECOVERED)


def find_task(db: Database, name: str) -> TaskRecord:
    """The latest task that had this name."""
    check_name(name, "task")
    query = sa.select(tasks).where(tasks.c.name == name).order_by(tasks.c.position.desc())
    task = db.row(query.limit(1))
    if task is None:
        raise InputError(f"there is no task named {name!r}; see `rrproto task list`")
    return as_record(TaskRecord, task)


def task_status(db: Database, name: str) -> TaskStatus:
    return _status(db, find_task(db, name))


def list_tasks(db: Database) -> list[TaskStatus]:
    rows = db.rows(sa.select(tasks).order_by(tasks.c.position))
    return [_status(db, task) for task in as_records(TaskRecord, rows)]


def _columns(terms: Terms) -> dict[str, object]:
    return {
        "name": terms.name,
        "live_name": terms.name,
        "state": TaskState.PENDING,
        "budget": terms.promise.budget,
        "epsilon": terms.promise.epsilon,
        "delta": terms.promise.delta,
        "local_epsilon": terms.questionnaire.local_epsilon,
        "rounds": terms.schedule.rounds,
        "min_batch": terms.schedule.min_batch,
        "close_at": terms.schedule.close_at,
        "sampled": terms.promise.sample_weight < CERTAIN,
        "sub_batches": terms.questionnaire.sub_batches,
        "report_bytes": report_bytes(terms.questionnaire),
        "masked_bytes": terms.questionnaire.masked_bytes,
    }


def _status(db: Database, task: TaskRecord) -> TaskStatus:
    query = sa.select(releases.c.number).where(releases.c.task_id == task.id)
    released = {row.number for row in db.rows(query)}
    sentences = [explain_task(TaskState(task.state), task.reason)]
    if task.stop_requested and task.live_name:
        sentences.append("It will stop when the shuffler next calls.")
    waiting = _unreleased_rounds(db, task)
    sentences += [waiting[number] for number in sorted(waiting.keys() - released)][:10]
    return TaskStatus(
        name=task.name,
        task_id=task.id.hex(),
        state=TaskState(task.state),
        reason=task.reason,
        explanation=" ".join(sentences),
        budget=task.budget,
        epsilon=task.epsilon,
        delta=task.delta,
        local_epsilon=task.local_epsilon,
        sampled=task.sampled,
        min_batch=task.min_batch,
        rounds=task.rounds,
        rounds_released=len(released),
    )


def _unreleased_rounds(db: Database, task: TaskRecord) -> dict[int, str]:
    """What each round waits for, by the freshest account of it."""
    statuses = [
        *pb.TaskStatus.FromString(task.last_word).rounds,
        *(pb.RoundStatus(number=cut, state=pb.ROUND_STATE_CUT) for cut in range(task.rounds_cut)),
    ]
    words = {
        status.number: explain_round(status, task.min_batch, task.close_at) for status in statuses
    }
    query = sa.select(batches).where(batches.c.task_id == task.id, batches.c.outcome.is_(None))
    for batch in db.rows(query):
        if batch.set_aside_for:
            doing = (
                f"is set aside after {batch.tries} failed tries ({batch.set_aside_for}). Mend "
                f"that, and run `rrproto round retry {task.name}` with the analyzer's config"
            )
        elif batch.chunks_missing:
            doing = f"lacks {batch.chunks_missing:,} of its chunks"
        else:
            doing = "is being estimated"
        words[batch.number] = f"Round {batch.number} {doing}."
    return words
