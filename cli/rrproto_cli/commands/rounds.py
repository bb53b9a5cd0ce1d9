"""`round close` and `status`, with the shuffler's config."""

from typing import Annotated

import typer

from rrproto.clock import now_ms
from rrproto_cli.output.terminal import (
    JsonOption,
    ShufflerConfigOption,
    err,
    print_json,
    print_table,
    say,
)


def close(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name.")],
    config: ShufflerConfigOption,
    as_json: JsonOption = False,
) -> None:
    """End a task's open round now. It stays open if it has fewer contributors than min_batch."""
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.config import ShufflerConfig
    from rrproto_shuffler.rounds.close import close_round

    settings = ShufflerConfig.load(config)
    with shuffler_database(config) as db, err.status("Counting contributors"):
        number = close_round(db, name, now_ms(), settings.folder / settings.scratch)
    if as_json:
        print_json({"task": name, "round": number})
    else:
        say(f"Round {number} of {name!r} has ended; the shuffler will cut and deliver it.")


def status(config: ShufflerConfigOption, as_json: JsonOption = False) -> None:
    """Say what each round is waiting for, and count what was accepted and refused."""
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.status import read_status

    with shuffler_database(config) as db:
        document = read_status(db, now_ms())
    if as_json:
        print_json(document)
        return
    for sentence in document["problems"] or ["The shuffler is running, and no job is failing."]:
        say(sentence)
    for task in document["tasks"]:
        say(f"\n{task['name']} ({task['task_id'][:8]}): {task['state']}. {task['explanation']}")
        for current in task["rounds"]:
            say(f"  {current['explanation']}")
    if counters := document["counters"]:
        say("")
        print_table(("counter", "total"), [(name, f"{n:,}") for name, n in counters.items()])
