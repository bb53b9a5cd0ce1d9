"""`submit`, with a client's config."""

from pathlib import Path
from typing import Annotated

import typer

from rrproto.clock import format_time
from rrproto.errors import RRProtoError
from rrproto_cli.output.terminal import (
    ClientConfigOption,
    DataArgument,
    EncodingOption,
    JsonOption,
    SheetOption,
    UsersOption,
    print_json,
    say,
    warn,
)

_LOOKUP_SECONDS = 10


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name.")],
    data: DataArgument,
    id_column: Annotated[
        str, typer.Option(metavar="C", help="People's ids, which keep anyone from counting twice.")
    ],
    config: ClientConfigOption,
    round_number: Annotated[
        int | None, typer.Option("--round", min=0, metavar="N", help="Send to this round, if open.")
    ] = None,
    wait: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="How long the shuffler may stall.")
    ] = 120,
    as_json: JsonOption = False,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    users: UsersOption = None,
    summaries: Annotated[
        bool, typer.Option("--summaries", help="Each row is a user's summary, and not an event.")
    ] = False,
    pin: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A task file to pin, beside the config's `tasks`."),
    ] = None,
) -> None:
    """Randomize, seal and upload a file's rows to a task's open round.

    The file is checked whole first. Running it again in the same round counts nobody twice.
    Events go to the round of the latest period that is over, unless --round names another.
    """
    from rrproto_cli.files.people import people_to_submit
    from rrproto_cli.files.source import DataFile
    from rrproto_cli.sending import SendingError, quiet_client, send

    with quiet_client(config, pin and pin.absolute()) as client:
        chosen = client.choose_round(name, round_number, min(wait, _LOOKUP_SECONDS))
        task, current = chosen.task, chosen.round.number
        questions = task.terms.questionnaire.questions
        file = people_to_submit(
            DataFile(data, encoding, sheet), questions, id_column, users, summaries
        )
        try:
            send(client, name, current, file.blocks(), file.clients, wait)
        except SendingError as error:
            raise SendingError(
                f"{error}. Running this again with --round {current} counts nobody twice."
            ) from None
        except (KeyboardInterrupt, RRProtoError):
            accepted = client.stats()["accepted"]
            warn(f"Stopped after at least {accepted:,} of {file.clients:,} reports were accepted.")
            raise
    start = format_time(chosen.round.period_start_ms) if chosen.round.period_end_ms else None
    if as_json:
        ids = {"task": name, "task_id": task.id.hex(), "round": current}
        ids |= {"period_start": start} if start else {}
        print_json({**ids, "accepted": file.clients, "skipped": file.skipped})
    else:
        say(f"The shuffler accepted {file.clients:,} reports for round {current} of {name!r}.")
        if start:
            say(f"Its period began at {start}.")
