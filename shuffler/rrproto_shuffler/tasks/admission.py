"""Deciding, once and for good, whether a task may run."""

from dataclasses import dataclass

import sqlalchemy as sa

from rrproto.accounting.budgets import Cost
from rrproto.clock import Clock
from rrproto.errors import BudgetError, InputError, UntrustedTaskError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.limits import MAX_LIVE_TASKS
from rrproto.protocol.sealing import report_bytes
from rrproto.protocol.signing import verify_task
from rrproto.protocol.task import Task
from rrproto.service.database import ledger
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
from rrproto_shuffler.records import (
    AdmittedTask,
)
from rrproto_shuffler.rounds.close import open_round
from rrproto_shuffler.schema import tasks
from rrproto_shuffler.tasks.assessment import check_policy, verified_cost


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
        name = ""
        try:
            signed = self.analyzer.fetch_task(task_id)
            # Rule 3: this checks every parameter too.
            task = verify_task(signed, self.config.analyzer_identities)
            if task.id != task_id:
                raise UntrustedTaskError("its bytes do not have the id that it was listed under")
            name = task.terms.name
            self._decide(live, task, signed)
        except (UntrustedTaskError, BudgetError, InputError) as error:
            # A refusal would give the analyzer back what a lost admission may have spent.
            state = TaskState.RECOVERED if live.admitted else TaskState.REFUSED
            with self.db.write() as connection:
                first = self._record(connection, task_id, name, state, reason=str(error))
            if first:
                log("task_refused", task=name, reason=str(error))

    def _decide(self, live: LiveTask, task: Task, signed: SignedTask) -> None:
        name = task.terms.name
        if live.admitted:
            # Rule 10: this database is from before the admission, so any round may have been cut.
            cost = self._cost(task)
            with self.db.write() as connection:
                if self._record(connection, task.id, name, TaskState.RECOVERED):
                    ledger.enter_charge(connection, task.id, task.terms, cost, self.clock())
                    ledger.settle(connection, task.id, refund=False)
        elif live.stop:
            with self.db.write() as connection:
                self._record(connection, task.id, name, TaskState.STOPPED)
        else:
            check_policy(task.terms, self.config)
            self._admit(task, signed, self._cost(task))

    def _cost(self, task: Task) -> Cost:
        budget = ledger.find_budget(self.db, task.terms.promise.budget)
        return self.run(verified_cost, task.terms, budget.rule)

    def _admit(self, task: Task, signed: SignedTask, cost: Cost) -> None:
        now_ms, terms = self.clock(), task.terms
        columns = _columns(task, now_ms)
        with self.db.write() as connection:
            if not self._record(connection, task.id, terms.name, TaskState.ACTIVE, **columns):
                # If this very task is there, recording the refusal changes nothing.
                raise UntrustedTaskError("another live task has its name")
            live_tasks = connection.scalar(sa.select(sa.func.count(tasks.c.live_name))) or 0
            if live_tasks > MAX_LIVE_TASKS:
                raise UntrustedTaskError(f"the shuffler runs at most {MAX_LIVE_TASKS:,} tasks")
            ledger.reserve(connection, task.id, terms, cost, now_ms)
            store_pieces(connection, task.id, signed)
            row = connection.execute(sa.select(tasks).where(tasks.c.id == task.id)).one()
            open_round(connection, as_record(AdmittedTask, row), 0, now_ms)
        log("task_admitted", task=terms.name, task_id=task.id.hex())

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


def _columns(task: Task, now_ms: int) -> dict[str, object]:
    terms, schedule = task.terms, task.terms.schedule
    start_ms, expires_at_ms = schedule.span_ms(now_ms)
    if expires_at_ms is not None and expires_at_ms <= now_ms:
        raise UntrustedTaskError("it has expired already, by the shuffler's clock")
    return {
        "live_name": terms.name,
        "budget": terms.promise.budget,
        "rounds": schedule.rounds,
        "min_batch": schedule.min_batch,
        "close_at": schedule.close_at,
        "start_ms": start_ms,
        "period_ms": schedule.period_ms,
        "grace_ms": schedule.grace_ms,
        "expires_at_ms": expires_at_ms,
        "sample_weight": terms.promise.sample_weight,
        "sub_batches": terms.questionnaire.sub_batches,
        "report_bytes": report_bytes(terms.questionnaire),
        "masked_bytes": terms.questionnaire.masked_bytes,
    }
