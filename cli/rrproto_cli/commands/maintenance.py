"""`db upgrade` and `shuffler recover`."""

from rrproto.clock import now_ms
from rrproto_cli.output.terminal import ServiceConfigOption, ShufflerConfigOption, say


def upgrade(config: ServiceConfigOption) -> None:
    """Create a service's tables, or bring them up to this version."""
    from rrproto.service.database.connection import Database, resolve_url
    from rrproto_cli.databases import load_either

    settings, schema = load_either(config)
    with Database(resolve_url(settings.database_url, settings.folder)) as db:
        schema.upgrade(db)
    say("The database's schema is current.")


def recover(config: ShufflerConfigOption) -> None:
    """After restoring a backup, and before serving: stop every live task, without refund.

    The backup does not know which rounds were cut after it, and no round may be cut twice.
    """
    from rrproto_cli.databases import shuffler_database
    from rrproto_shuffler.rounds import close

    with shuffler_database(config) as db:
        names = close.recover(db, now_ms())
    say(f"Stopped without refund: {', '.join(names)}." if names else "No task was live.")
