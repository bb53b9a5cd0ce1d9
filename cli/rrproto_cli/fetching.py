"""Getting a task's releases and its status, from the analyzer's database or as a reader."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeAlias

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.protocol.release import Release, Status
from rrproto_analyzer.results.archive import read_status
from rrproto_analyzer.results.releases import Selection, select_releases
from rrproto_cli.databases import analyzer_database
from rrproto_cli.output.terminal import err
from rrproto_client import Reader

Releases: TypeAlias = Selection | list[Release]

_POLL_SECONDS = 0.2
_EPOCH = datetime.fromtimestamp(0, UTC)


@contextmanager
def fetch(
    config: Path, name: str, round_number: int | None, since_ms: int | None, wait: float
) -> Iterator[tuple[Releases, Status]]:
    """Wait up to `wait` seconds for there to be a release. They can be read inside the block."""
    role = read_toml(config).get("role")
    waiting = err.status("Waiting for a release" if wait else "Reading releases")
    if role == "reader":
        reader = Reader.from_config(config)
        since = None if since_ms is None else _EPOCH + timedelta(milliseconds=since_ms)
        with waiting:
            releases = reader.releases(name, round_number, since, wait)
        yield releases, reader.status(name)
    elif role == "analyzer":
        give_up = time.monotonic() + wait
        with analyzer_database(config) as db:
            with waiting:
                while True:
                    found = select_releases(db, name, round_number=round_number, since_ms=since_ms)
                    if found or time.monotonic() >= give_up:
                        break
                    time.sleep(_POLL_SECONDS)
            yield found, read_status(db, name)
    else:
        raise InputError(
            f"{config} is not the analyzer's config or a reader's (its role is {role!r}); the "
            "analyzer's operator makes a reader's with `rrproto reader add`"
        )
