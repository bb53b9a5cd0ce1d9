"""`submit`, with a client's config."""

from typing import Annotated

import typer

from rrproto.errors import InputError, RRProtoError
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
        int | None, typer.Option("--round", min=0, metavar="N", help="Refuse any other round.")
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
) -> None:
    """Randomize, seal and upload a file's rows to a task's open round.

    The file is checked whole first. Running it again in the same round counts nobody twice.
    """
    from rrproto_cli.files.people import people_to_submit
    from rrproto_cli.files.source import DataFile
    from rrproto_cli.sending import SendingError, quiet_client, send

    with quiet_client(config) as client:
        task, current = client.task(name, min(wait, _LOOKUP_SECONDS))
        if round_number not in (None, current):
            raise InputError(
                f"{name!r} is collecting round {current}, not round {round_number}; "
                "nothing was sent"
            )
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
    if as_json:
        ids = {"task": name, "task_id": task.id.hex(), "round": current}
        print_json({**ids, "accepted": file.clients, "skipped": file.skipped})
    else:
        say(f"The shuffler accepted {file.clients:,} reports for round {current} of {name!r}.")
