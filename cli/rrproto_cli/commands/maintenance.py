"""`db upgrade`, `db backup`, each service's `recover`, and `doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rrproto.errors import InputError
from rrproto_cli.commands import options
from rrproto_cli.output.terminal import print_json, say

if TYPE_CHECKING:
    from rrproto.service.database.connection import Database
    from rrproto.service.restores import GiveUp


def upgrade(config: Annotated[Path, options.config("A service's or the client's")]) -> None:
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
    from rrproto_shuffler.tasks.policy import names_lacking_decoys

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


def recover_shuffler(config: options.ShufflerConfig) -> None:
    """After a restore that left no evidence: give up the rounds that may have been cut since.

    A snapshot of the whole disk is one. Run this before the shuffler serves. It finds other
    restores by itself.
    """
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.recovery import recover

    with shuffler_database(config) as db:
        _recover(db, recover)


def recover_analyzer(config: options.AnalyzerConfig) -> None:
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


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy, which must be new.")],
    config: options.ServiceConfig,
) -> None:
    """Copy a service's SQLite database as of one instant, while it serves."""
    import sqlalchemy as sa

    from rrproto.service.database.connection import Database, resolve_url
    from rrproto.service.restores import mark_as_backup
    from rrproto_cli.databases import load_either
    from rrproto_cli.setup.files import replacing

    settings, _ = load_either(config)
    url = resolve_url(settings.database_url, settings.folder)
    if url.get_backend_name() != "sqlite":
        raise InputError("this copies SQLite only; back up PostgreSQL with pg_dump")
    if not Path(str(url.database)).is_file():
        raise InputError(f"there is no database at {url.database}; check database_url")
    if file.exists():
        raise InputError(f"{file} exists, and a backup overwrites nothing; name a new file")
    with Database(url) as db, replacing(file) as draft, db.read() as connection:
        # Unlike a copy of the pages, this leaves out what was deleted.
        connection.execute(sa.text("VACUUM INTO :draft"), {"draft": str(draft)})
        mark_as_backup(draft)
    say(
        f"Wrote {file}. It is of no use without {settings.key_file}, and it keeps what the service "
        "will delete later: guard it, and let it expire."
    )


def doctor(
    config: Annotated[Path, options.config("Any party's")], as_json: options.Json = False
) -> None:
    """Check a party's config, keys, certificates, clock, database and connection.

    It gives a remedy for each failure, mends nothing itself, and exits with 1 if a check fails.
    """
    from rrproto_cli.doctor.parties import examine

    findings = examine(config)
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.status:<8} {finding.check}: {finding.message}")
    if not healthy:
        raise typer.Exit(1)
