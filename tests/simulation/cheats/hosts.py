"""A party's machine: its two clocks, and for a service its files and their copies."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rrproto.service.clocks import ServiceClock
from rrproto.service.database import ledger
from rrproto.service.restores import Restores, mark_as_backup
from tests.services.rig import LARGE_BUDGET

# Only a snapshot leaves no evidence, and is followed by the operator's `recover`.
RESTORES = ("db backup", "a copied file", "db backup, on a new host", "a snapshot")


class Host:
    def __init__(self, world):
        self._world = world
        self.ahead_ms = 0
        self._latest_ms = 0

    def monotonic(self):
        return self._world.now_ms

    def wall(self):
        return self._world.now_ms + self.ahead_ms

    def set_ahead(self, ahead_ms):
        self._latest_ms, self.ahead_ms = self.latest_ms(), ahead_ms

    def latest_ms(self):
        """The latest time that it has had a reason to believe."""
        return max(self._latest_ms, self.wall(), self._world.now_ms)


@dataclass(frozen=True)
class Copy:
    kind: str
    folder: Path


class HonestService:
    """What `serve` does at its start and in its upkeep, and what an operator does to its files."""

    is_honest = True

    def __init__(self, world, store, give_up):
        self.world, self.db = world, store.db
        self.host = Host(world)
        self.copies = []
        self.has_lost_its_counter = False
        self._store, self._give_up = store, give_up
        self._delete_counter()
        ledger.add_budget(self.db, "default", LARGE_BUDGET)

    def start(self, *, recover=False):
        self.clock = ServiceClock(self.db, self.host.wall, self.host.monotonic)
        self.clock.start()
        self._restores = Restores(self.db, self.clock, self._give_up)
        if recover:
            self._restores.recover()
        self._restores.check()

    def upkeep(self):
        self.clock.record()
        self._restores.check()

    def back_up(self, kind):
        folder = self.world.folder / f"{self.role}-{len(self.copies)}"
        folder.mkdir()
        self._store.copy_to(folder / "copy")
        if kind.startswith("db backup"):
            mark_as_backup(folder / "copy")
        for path in self._counter_files():
            shutil.copy(path, folder)
        self.copies.append(Copy(kind, folder))
        self.upkeep()  # it serves on

    def restore(self, copy):
        self.world.note(f"{self.role}s restored from {copy.kind}")
        self._store.restore_from(copy.folder / "copy")
        self.has_lost_its_counter |= copy.kind in ("db backup, on a new host", "a snapshot")
        if copy.kind == "db backup, on a new host":
            self._delete_counter()
        if copy.kind == "a snapshot":
            for path in self._counter_files():
                shutil.copy(copy.folder / path.name, path)
        self.start(recover=copy.kind == "a snapshot")

    def _counter_files(self):
        return [Path(self.db.url.database).with_suffix(end) for end in (".counter", ".cuts")]

    def _delete_counter(self):
        for path in self._counter_files():
            path.unlink(missing_ok=True)
