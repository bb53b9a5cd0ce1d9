"""What a task and its rounds wait for, in words."""

import sqlalchemy as sa

from rrproto.clock import format_time
from rrproto.service.database.connection import Database
from rrproto.service.states import TaskState, explain_round
from rrproto.v1 import analyzer_pb2 as pb
from rrproto_analyzer.schema import batches, round_keys
from rrproto_analyzer.tasks.outlook import Outlook
from rrproto_analyzer.tasks.records import Revision, TaskRecord

_ROUNDS_EXPLAINED = 10


def explain_rounds(db: Database, task: TaskRecord) -> list[str]:
    """Say what each round that is not yet released waits for, by the freshest account of it."""
    # A release deletes its round's key, and so does the end of a task that skipped the round.
    keys = sa.select(round_keys.c.number).filter_by(task_id=task.id)
    unreleased = {row.number for row in db.rows(keys)}
    may_skip = task.live_name and (task.series or task.events)
    cut = range(0 if may_skip else task.rounds_cut)
    statuses = [
        *pb.TaskStatus.FromString(task.last_word).rounds,
        *(pb.RoundStatus(number=number, state=pb.ROUND_STATE_CUT) for number in cut),
    ]
    words = {
        status.number: explain_round(status, task.min_batch, task.close_at)
        for status in statuses
        if status.number in unreleased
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
    return [words[number] for number in sorted(words)][:_ROUNDS_EXPLAINED]


def explain_revision(revision: Revision, now_ms: int) -> str:
    """Say where a revision stands that is not in force."""
    if revision.state == TaskState.REFUSED:
        return f"The shuffler refused revision {revision.number}: {revision.reason.rstrip('.')}."
    when = "with the next round"
    if revision.start_ms > now_ms:
        when = f"with the window from {format_time(revision.start_ms)}"
    condition = ", if the shuffler admits it" if revision.state == TaskState.PENDING else ""
    return f"Revision {revision.number} starts {when}{condition}."


def explain_outlook(outlook: Outlook, now_ms: int) -> list[str]:
    if outlook.signed_until_ms is None:
        sentences = ["Its windows are signed until it expires."]
    elif outlook.signed_until_ms > now_ms:
        sentences = [f"Its windows are signed until {format_time(outlook.signed_until_ms)}."]
    else:
        sentences = ["No window is signed for now, so it opens no round."]
    if outlook.trouble:
        sentences.append(outlook.trouble.rstrip(".") + ".")
    return sentences + explain_budget(outlook, now_ms)


def explain_budget(outlook: Outlook | None, now_ms: int) -> list[str]:
    if outlook is None or outlook.budget_runs_out_ms is None:
        return []
    ahead = outlook.budget_runs_out_ms > now_ms
    when = f"runs out at {format_time(outlook.budget_runs_out_ms)}" if ahead else "has run out"
    return [f"Its budget does not renew, and {when}; to go on, apply the file with another."]
