"""`db upgrade`, and each service's `recover`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rrproto_cli.output.terminal import (
    AnalyzerConfigOption,
    ShufflerConfigOption,
    config_option,
    say,
)

if TYPE_CHECKING:
    from rrproto.service.database.connection import Database
    from rrproto.service.restores import GiveUp


def upgrade(config: Annotated[Path, config_option("A service's or the client's")]) -> None:
    """Create a service's tables or a client's store, or bring them up to this version.

    A client's folders `outbox` and `events` are moved into its store. Stop what uses them first.
    """
    from rrproto.config import read_toml

    if read_toml(config).get("role") == "client":
        _upgrade_client(config)
    else:
        _upgrade_service(config)


def _upgrade_client(config: Path) -> None:
    from rrproto_client import ClientConfig, upgrade_store
    from rrproto_client.backend.store.upgrade import outbox_files

    settings = ClientConfig.load(config)
    folders = [settings.folder / settings.events] if settings.events else []

    def waiting() -> tuple[int, int]:
        files = sum(path.is_file() for folder in folders for path in folder.rglob("*"))
        return len(outbox_files(settings)), files

    before = waiting()
    say(f"The schema of {upgrade_store(settings)} is current.")
    uploads, files = (then - now for then, now in zip(before, waiting(), strict=True))
    if uploads:
        say(f"Took over the outbox {settings.outbox}. Sealed uploads: {uploads:,}.")
    if files:
        say(f"Took over the events and idempotency keys in {folders[0]}. Files: {files:,}.")


def _upgrade_service(config: Path) -> None:
    from rrproto.service.database.connection import Database, resolve_url
    from rrproto_cli.databases import load_either
    from rrproto_shuffler.config import ShufflerConfig
    from rrproto_shuffler.tasks.assessment import names_lacking_decoys

    settings, schema = load_either(config)
    with Database(resolve_url(settings.database_url, settings.folder)) as db:
        schema.upgrade(db)
        say("The database's schema is current.")
        if isinstance(settings, ShufflerConfig) and (names := names_lacking_decoys(db, settings)):
            say(
                f'These live tasks lack decoys = "both": {", ".join(names)}. The shuffler will '
                "refuse their next windows and revisions, and clients refuse them at once. To let "
                f"them go on, put without_decoys = {json.dumps(names)} in {config}, and have each "
                'client pin their task files, with decoys = "off" or "shuffler" written out.'
            )


def recover_shuffler(config: ShufflerConfigOption) -> None:
    """After a restore that left no evidence: give up the rounds that may have been cut since.

    A snapshot of the whole disk is one. Run this before the shuffler serves. It finds other
    restores by itself.
    """
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.recovery import recover

    with shuffler_database(config) as db:
        _recover(db, recover)


def recover_analyzer(config: AnalyzerConfigOption) -> None:
    """After a restore that left no evidence: give up the rounds that may have been published since.

    A snapshot of the whole disk is one. Run this before the analyzer serves. It finds other
    restores by itself.
    """
    from rrproto_analyzer.recovery import recover
    from rrproto_cli.databases import analyzer_database

    with analyzer_database(config) as db:
        _recover(db, recover)


def _recover(db: "Database", give_up: "GiveUp") -> None:
    from rrproto.service.clocks import ServiceClock
    from rrproto.service.restores import Restores

    clock = ServiceClock(db)
    clock.start()
    names = Restores(db, clock, give_up).recover()
    say(f"Gave up rounds of: {', '.join(names)}." if names else "No round needed giving up.")
