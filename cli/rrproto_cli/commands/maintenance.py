"""`db upgrade`, and each service's `recover`."""

from rrproto.clock import now_ms
from rrproto_cli.output.terminal import (
    AnalyzerConfigOption,
    ServiceConfigOption,
    ShufflerConfigOption,
    say,
)


def upgrade(config: ServiceConfigOption) -> None:
    """Create a service's tables, or bring them up to this version."""
    from rrproto.service.database.connection import Database, resolve_url
    from rrproto_cli.databases import load_either

    settings, schema = load_either(config)
    with Database(resolve_url(settings.database_url, settings.folder)) as db:
        schema.upgrade(db)
    say("The database's schema is current.")


def recover_shuffler(config: ShufflerConfigOption) -> None:
    """After restoring a backup, and before serving: stop every live task, without refund.

    The backup does not know which rounds were cut after it, and no round may be cut twice.
    """
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.rounds import close

    with shuffler_database(config) as db:
        names = close.recover(db, now_ms())
    say(f"Stopped without refund: {', '.join(names)}." if names else "No task was live.")


def recover_analyzer(config: AnalyzerConfigOption) -> None:
    """After restoring a backup, and before serving: stop the tasks that have decoys = "both".

    A dishonest shuffler could have their rounds published a second time, with new decoys. Rounds
    that the backup had not begun to receive are lost.
    """
    from rrproto_analyzer.tasks.registry import recover
    from rrproto_cli.databases import analyzer_database

    with analyzer_database(config) as db:
        names = recover(db)
    say(f"Stopped: {', '.join(names)}." if names else "No task needed stopping.")
