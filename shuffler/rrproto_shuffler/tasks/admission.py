"""Deciding, once and for good, whether a task may run."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.accounting.budgets import Cost
from rrproto.clock import Clock
from rrproto.errors import BudgetError, InputError, UntrustedTaskError
from rrproto.limits import MAX_LIVE_TASKS
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.sealing import report_bytes
from rrproto.protocol.signing import verify_task
from rrproto.protocol.task import Task, Terms
from rrproto.protocol.timeliness import sealable_until_ms
from rrproto.service import restores
from rrproto.service.database import ledger, windows
from rrproto.service.database.connection import Database
from rrproto.service.database.records import as_record
from rrproto.service.database.signed_tasks import store_pieces
from rrproto.service.monitoring.logs import log
from rrproto.service.states import TaskState
from rrproto.service.workers import Run
from rrproto.v1.analyzer_pb2 import LiveTask
from rrproto.v1.task_pb2 import SignedTask
from rrproto_shuffler.analyzer_client import Analyzer
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.records import AdmittedTask, fetch_task, fetch_tasks
from rrproto_shuffler.rounds.close import STOPPED_HERE
from rrproto_shuffler.rounds.openings import next_opening
from rrproto_shuffler.rounds.succession import arrange, give_up, lock_name, supersede
from rrproto_shuffler.schema import OPENS_NO_MORE, names, tasks
from rrproto_shuffler.tasks.assessment import verified_cost
from rrproto_shuffler.tasks.policy import check_policy


@dataclass(frozen=True)
class Admission:
    db: Database
    analyzer: Analyzer
    config: ShufflerConfig
    clock: Clock
    run: Run

    def decide(self, live: LiveTask) -> None:
        """Record a verdict on a task, unless there is one. Of two replicas, the first decides."""
        task_id = TaskId(live.task_id)
        if self.db.row(sa.select(tasks.c.id).where(tasks.c.id == task_id)):
            return
        name, standing = "", False
        try:
            signed = self.analyzer.fetch_task(task_id)
            # Rule 3: this checks every parameter too.
            task = verify_task(signed, self.config.analyzer_identities)
            if task.id != task_id:
                raise UntrustedTaskError("its bytes do not have the id that it was listed under")
            name, standing = task.terms.name, bool(task.terms.window)
            self._decide(live, task, signed)
        except (UntrustedTaskError, BudgetError, InputError) as error:
            # A refusal would give the analyzer back what a lost admission may have spent. A
            # window keeps its charge at the analyzer, which offers it again.
            state = TaskState.RECOVERED if live.admitted and not standing else TaskState.REFUSED
            with self.db.write() as connection:
                first = self._record(connection, task_id, name, state, reason=str(error))
            if first:
                log("task_refused", task=name, reason=str(error))

    def _decide(self, live: LiveTask, task: Task, signed: SignedTask) -> None:
        name, window = task.terms.name, task.terms.window
        passed = window and window.end_ms <= self.clock()
        # What was admitted before a restore is admitted again, so that it is charged again.
        if not live.admitted and (live.stop or passed):
            with self.db.write() as connection:
                state = TaskState.STOPPED if live.stop else TaskState.COMPLETED
                self._record(connection, task.id, name, state)
        else:
            check_policy(task.terms, self.config)
            self._admit(live, task, signed)

    def _cost(self, task: Task) -> Cost:
        budget = ledger.find_budget(self.db, task.terms.promise.budget)
        return self.run(verified_cost, task.terms, budget.rule)

    def _admit(self, live: LiveTask, task: Task, signed: SignedTask) -> None:
        terms, cost = task.terms, self._cost(task)
        window_cost = terms.window and self.run(windows.window_cost, terms)
        now_ms = self.clock()
        columns = _columns(terms, now_ms)
        with self.db.write() as connection:
            self._lock(connection, terms.name)
            if ending := _ending_of_series(connection, terms):
                self._record(connection, task.id, terms.name, TaskState.STOPPED, reason=ending)
                return
            _check_name_of_series(connection, terms)
            others = fetch_tasks(connection, terms.name)
            if not self._record(connection, task.id, terms.name, TaskState.ACTIVE, **columns):
                return
            earlier = _predecessors(live, terms, others)
            count = sa.select(sa.func.count()).where(tasks.c.state == TaskState.ACTIVE)
            if (connection.scalar(count) or 0) > MAX_LIVE_TASKS:
                raise UntrustedTaskError(f"the shuffler runs at most {MAX_LIVE_TASKS:,} tasks")
            if window_cost:
                # Rules 20 and 21: the ledger checks the filter, and charges a window once.
                revised = windows.admit(connection, task.id, terms, window_cost)
                supersede(connection, revised, OPENS_NO_MORE)
            else:
                renewal_ms = ledger.reserve(connection, task.id, terms, cost, now_ms)
                _limit_rounds(connection, task, now_ms, renewal_ms, live.open_until_ms)
            start_ms = terms.schedule.start_ms or now_ms
            supersede(connection, earlier, start_ms if start_ms > now_ms else OPENS_NO_MORE)
            store_pieces(connection, task.id, signed)
            give_up(
                connection, fetch_task(connection, task.id), _lost(connection, live, task), now_ms
            )
            arrange(connection, terms.name, now_ms, may_open=not live.stop)
        log("task_admitted", task=terms.name, task_id=task.id.hex())

    def _lock(self, connection: sa.Connection, name: str) -> None:
        connection.execute(self.db.insert(names).values(name=name).on_conflict_do_nothing())
        lock_name(connection, name)

    def _record(
        self,
        connection: sa.Connection,
        task_id: TaskId,
        name: str,
        state: TaskState,
        **columns: object,
    ) -> bool:
        insert = self.db.insert(tasks).values(
            id=task_id, name=name, state=state, created_at_ms=self.clock(), **columns
        )
        return connection.scalar(insert.on_conflict_do_nothing().returning(tasks.c.id)) is not None


def _lost(connection: sa.Connection, live: LiveTask, task: Task) -> int:
    """Rule 31: the rounds that may have been cut under an admission that a restore forgot."""
    recovery = restores.last_recovery(connection)
    # Nothing in a task without periods says when it was signed, so a new one looks the same.
    suspect = recovery and (
        live.admitted or task.terms.follows_periods or recovery.cuts is not None
    )
    return max(
        live.rounds_cut, recovery.lost_rounds(task.id, task.terms) if recovery and suspect else 0
    )


def _check_name_of_series(connection: sa.Connection, terms: Terms) -> None:
    if terms.window:
        query = sa.select(tasks.c.name).where(tasks.c.series == terms.window.series).limit(1)
        if connection.scalar(query) not in (None, terms.name):
            raise UntrustedTaskError("its series has another name")


def _ending_of_series(connection: sa.Connection, terms: Terms) -> str | None:
    """Say why its series may not go on, which the analyzer may not have heard, or may ignore."""
    if terms.window is None:
        return None
    query = sa.select(tasks.c.state).where(
        tasks.c.state.in_((TaskState.STOPPED, TaskState.RECOVERED)),
        tasks.c.name == terms.name,
        tasks.c.series == terms.window.series,
        (tasks.c.state == TaskState.RECOVERED) | (tasks.c.reason == STOPPED_HERE),
    )
    state = connection.scalar(query.limit(1))
    if state == TaskState.RECOVERED:
        return "Its series ended when the shuffler lost or restored data."
    return None if state is None else STOPPED_HERE


def _predecessors(live: LiveTask, terms: Terms, others: list[AdmittedTask]) -> list[TaskId]:
    """Return the name's live tasks that this one follows, or refuse it if it may not."""
    series = terms.window and terms.window.series
    outside = [other for other in others if series is None or other.series != series]
    # Rule 20: a second series would have a second allowance for the same days.
    if any(other.series for other in outside):
        raise UntrustedTaskError("a standing task of another series has its name; stop that first")
    joins_its_series = len(outside) < len(others)
    if outside and not (live.successor or joins_its_series):
        raise UntrustedTaskError("another live task has its name")
    return [other.id for other in outside]


def _limit_rounds(connection: sa.Connection, task: Task, now_ms: int, *ends: int | None) -> None:
    """Rule 21: a task without `per` opens no round after either service's budget has renewed."""
    update = sa.update(tasks).where(tasks.c.id == task.id)
    limited = update.values(open_until_ms=min(filter(None, ends), default=None))
    admitted = as_record(AdmittedTask, connection.execute(limited.returning(tasks)).one())
    if next_opening(connection, admitted, now_ms, now_ms) is None:
        raise UntrustedTaskError(
            "it could open no round: its periods have passed, or it starts after its budget renews"
        )


def _columns(terms: Terms, now_ms: int) -> dict[str, object]:
    schedule, window = terms.schedule, terms.window
    start_ms, expires_at_ms = schedule.span_ms(now_ms)
    if expires_at_ms is not None and expires_at_ms <= now_ms:
        raise UntrustedTaskError("it has expired already, by the shuffler's clock")
    return {
        "budget": terms.promise.budget,
        "rounds": schedule.rounds,
        "min_batch": schedule.min_batch,
        "close_at": schedule.close_at,
        "start_ms": start_ms,
        "period_ms": schedule.period_ms,
        "period_months": schedule.period_months,
        "grace_ms": schedule.grace_ms,
        "grace_months": schedule.grace_months,
        "expires_at_ms": expires_at_ms,
        "sample_weight": terms.promise.sample_weight,
        "sub_batches": terms.questionnaire.sub_batches,
        "report_bytes": report_bytes(terms.questionnaire),
        "masked_bytes": terms.questionnaire.masked_bytes,
        "takes_summaries": terms.questionnaire.takes_events and bool(schedule.period),
        "series": window and window.series,
        "revision": window and window.revision,
        "sealable_until_ms": sealable_until_ms(terms),
    }
