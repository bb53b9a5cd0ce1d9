"""Getting a task's releases and its status, from the analyzer's database or as a reader."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from pathlib import Path
from typing import TypeAlias
from urllib.request import Request

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.release import Release
from rrproto_analyzer.results.archive import Selection, Status, read_status, select_releases
from rrproto_cli.stores import analyzer_database
from rrproto_cli.terminal import err
from rrproto_client import Reader, UnavailableError

Releases: TypeAlias = Selection | list[Release]

_POLL_SECONDS = 0.2
_EPOCH = datetime.fromtimestamp(0, UTC)


class _StatusReader(Reader):
    def status(self, name: str) -> Status:
        """Call it after `releases`, which explains a wrong token, name or certificate."""
        url = f"{self._config.results_url.rstrip('/')}/tasks/{name}/status.json"
        request = Request(url, headers={"Authorization": f"Bearer {self._config.token}"})
        try:
            with self._opener.open(request, timeout=self._config.deadline_seconds) as response:
                status: Status = json.load(response)
        except (OSError, HTTPException, ValueError):
            raise UnavailableError(f"cannot read {url}; try again") from None
        return status


@contextmanager
def fetch(
    config: Path, name: str, round_number: int | None, since_ms: int | None, wait: float
) -> Iterator[tuple[Releases, Status]]:
    """Wait up to `wait` seconds for there to be a release. They can be read inside the block."""
    role = read_toml(config).get("role")
    waiting = err.status("Waiting for a release" if wait else "Reading releases")
    if role == "reader":
        reader = _StatusReader.from_config(config)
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
