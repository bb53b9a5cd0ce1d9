"""A command's data file, read as answers or as events, whichever its task and options mean."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from rrproto.errors import InputError
from rrproto.questions.base import Question
from rrproto_cli.files.answers import AnswerFile, check_file
from rrproto_cli.files.events import EventFile
from rrproto_cli.files.source import DataFile
from rrproto_cli.output.terminal import err, warn


def people_to_submit(
    file: DataFile,
    questions: Sequence[Question],
    id_column: str,
    users: Path | None,
    summaries: bool,
) -> AnswerFile | EventFile:
    if users and summaries:
        raise InputError("--users is for a file of events; leave out it or --summaries")
    if users or (_takes_events(questions) and not summaries):
        return _fold(file, questions, id_column, users)
    return check_file(file, questions, id_column=id_column)


def people_to_try(
    file: DataFile,
    questions: Sequence[Question],
    count_column: str | None,
    id_column: str | None,
    users: Path | None,
) -> AnswerFile | EventFile:
    """For `run` and `simulate`, which need ids only to fold events."""
    if id_column is not None:
        if count_column is not None:
            raise InputError("an id is one person; leave out --id-column or --count-column")
        return _fold(file, questions, id_column, users)
    if users:
        raise InputError("--users needs --id-column, to match its users with the events")
    if _takes_events(questions):
        warn("Each row is taken as one user's summary. For a file of events, give --id-column.")
    return check_file(file, questions, count_column=count_column)


def _takes_events(questions: Sequence[Question]) -> bool:
    return any(question.aggregate for question in questions)


def _fold(
    file: DataFile, questions: Sequence[Question], id_column: str, users: Path | None
) -> EventFile:
    if not _takes_events(questions):
        raise InputError(
            "this task takes a row of answers for each person, not events; give a question an "
            f"aggregate, or leave out {'--users' if users else '--id-column'}"
        )
    listed = DataFile(users, file.encoding) if users else None
    try:
        with err.status("Folding the events"):
            events = EventFile(file, questions, id_column, listed)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot keep the summaries: {error}; set TMPDIR to a folder with more room"
        ) from None
    for note in events.notes:
        warn(note)
    return events
