"""Two files beside a SQLite database, which a restore of the database does not take back.

One counts up while the service runs, so it is ahead of any copy. The other lists the rounds that
have left the service, so that a recovery need give up no other.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Reading:
    lineage: str
    count: int
    # None unless the file is the very one that was written last. A copy may be an old one.
    cuts: dict[str, int] | None


class Counter:
    """Use it under the database's write lock."""

    def __init__(self, database: Path) -> None:
        # So that a pattern for the database and its log does not copy them along.
        self._counter, self._cuts = database.with_suffix(".counter"), database.with_suffix(".cuts")

    def read(self) -> Reading | None:
        try:
            lineage, count, stamp = json.loads(self._counter.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        untouched = self._cuts.exists() and stamp == self._stamp()
        return Reading(lineage, count, json.loads(self._cuts.read_bytes()) if untouched else None)

    def write(self, lineage: str, count: int, cuts: dict[str, int] | None = None) -> None:
        if cuts is not None:
            _replace(self._cuts, cuts)
        _replace(self._counter, [lineage, count, self._stamp()])

    def _stamp(self) -> int:
        return self._cuts.stat().st_ctime_ns  # which no copy can keep


def _replace(path: Path, content: object) -> None:
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w") as file:
        json.dump(content, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
