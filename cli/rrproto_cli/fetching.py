"""Getting a task's releases and its status, from the analyzer's database or as a reader."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.presentation.pieces import Selection, SplitRelease
from rrproto.protocol.limits import MIB
from rrproto.protocol.release import Status
from rrproto_analyzer.results.archive import read_status
from rrproto_analyzer.results.releases import select_releases
from rrproto_cli.databases import analyzer_database
from rrproto_cli.output.terminal import err
from rrproto_client import Reader, ReaderConfig
from rrproto_client.results_api import ResultsApi, poll

_EPOCH = datetime.fromtimestamp(0, UTC)


@contextmanager
def fetch(
    config: Path, name: str, round_number: int | None, since_ms: int | None, wait: float
) -> Iterator[tuple[Selection, Status]]:
    """Wait up to `wait` seconds for there to be a release. They can be read inside the block."""
    role = read_toml(config).get("role")
    waiting = err.status("Waiting for a release" if wait else "Reading releases")
    if role == "reader":
        settings = ReaderConfig.load(config)
        since = None
        if since_ms is not None:
            since = (_EPOCH + timedelta(milliseconds=since_ms)).isoformat()
        with tempfile.TemporaryFile() as file:
            download = partial(_download, ResultsApi(settings), file, name, round_number, since)
            with waiting:
                found = poll(download, wait)
            yield found, Reader(settings).status(name)
    elif role == "analyzer":
        with analyzer_database(config) as db:
            select = partial(select_releases, round_number=round_number, since_ms=since_ms)
            with waiting:
                found = poll(partial(select, db, name), wait)
            yield found, read_status(db, name)
    else:
        raise InputError(
            f"{config} is not the analyzer's config or a reader's (its role is {role!r}); the "
            "analyzer's operator makes a reader's with `rrproto reader add`"
        )


def _download(
    api: ResultsApi, file: IO[bytes], name: str, round_number: int | None, since: str | None
) -> Selection:
    """Save what `Selection.lines` gives, and keep in memory only where each line starts."""
    file.seek(0)
    file.truncate()
    query = {"round": round_number, "since": since, "form": "pieces"}
    file.writelines(api.download(name, "releases.json", **query))

    def read(offset: int) -> str:
        file.seek(offset)
        return file.readline().partition(b" ")[2].rstrip().decode()

    def opened(offsets: Sequence[int]) -> SplitRelease:
        return SplitRelease(read(offsets[-1]), lambda position: read(offsets[position]))

    file.seek(0)
    openers, offsets = [], []
    while label := file.read(len(b"outline ")):
        if not label.startswith((b"piece ", b"outline ")):
            # An analyzer of the first version has no pieces, and sends the releases whole.
            file.seek(0)
            releases = api.parse(iter(partial(file.read, MIB), b""), "releases")["releases"]
            return Selection([partial(SplitRelease, json.dumps(each), read) for each in releases])
        offsets.append(file.tell() - len(label))
        file.readline()
        if label == b"outline ":
            openers.append(partial(opened, offsets))
            offsets = []
    return Selection(openers)
