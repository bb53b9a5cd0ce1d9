"""`db backup`."""

from pathlib import Path
from typing import Annotated

import typer

from rrproto.errors import InputError
from rrproto_cli.output.terminal import ServiceConfigOption, say


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The copy, which must be new.")],
    config: ServiceConfigOption,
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
