"""Actors that take turns. Only the seeded generator decides who runs, and what goes wrong."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from greenlet import getcurrent, greenlet

from rrproto.service.database.connection import Database, StorageError
from rrproto_shuffler.analyzer_client import AnalyzerError

# How often a stalled actor gets a turn, against 1 for the others.
_STALLED_PACES = (0.1, 0.02, 0.005)


class Crash(BaseException):
    """Unwinds an actor whose process died. No `except Exception` can catch it."""


class Violation(BaseException):
    """A broken rule. The services' own error handling cannot swallow it."""


def require(condition, rule):
    if not condition:
        raise Violation(rule)


@dataclass(frozen=True)
class Faults:
    """The chance of each fault, wherever it can happen."""

    crash: float = 0
    commit: float = 0
    network: float = 0
    stall: float = 0


class Actor(greenlet):
    def __init__(self, name, process, work):
        super().__init__()
        self.name = name
        self.process = process
        self.work = work
        self.pace = 1
        self.awaited = None
        self.crashed = False
        self.doomed = False
        self.result = None
        self.error = None

    def run(self):
        try:
            if self.crashed:
                raise Crash
            self.result = self.work()
        except (Crash, StorageError, AnalyzerError) as error:
            # Without the traceback, whose frames would keep this actor's objects alive.
            self.error = error.with_traceback(None)


class Scheduler:
    """An error other than an injected one comes out of `step`, and fails the schedule."""

    def __init__(self, random):
        self.random = random
        self.main = getcurrent()
        self.faults = Faults()
        self.actors = []
        self.trace = []
        self.covered = Counter()

    def note(self, event):
        self.trace.append(event)
        self.covered[event] += 1

    def chance(self, probability):
        return self.random.random() < probability

    def spawn(self, name, process, work):
        actor = Actor(name, process, work)
        actor.parent = self.main
        self.actors.append(actor)
        return actor

    def step(self, idleness=0.0):
        """Run one actor up to its next transaction. With `idleness`, stalled ones may stay so."""
        ready = self._ready()
        if not ready:
            return
        (actor,) = self.random.choices([*ready, None], [*(each.pace for each in ready), idleness])
        if actor is None:
            return
        if actor.process and (actor.doomed or self.chance(self.faults.crash)):
            self.crash(actor.process)
            return
        self.trace.append(f"{actor.process or 'outside'}: {actor.name}")
        self.covered["steps"] += 1
        actor.pace = 1
        self._resume(actor)

    def finish(self, actor):
        while not actor.dead:
            self.step()

    def run_all(self):
        while self.actors:
            self.step()

    def run_all_but_the_stalled(self):
        while any(actor.pace == 1 for actor in self._ready()):
            self.step()

    def crash(self, process):
        self.note(f"crashes of {process.role}s")
        self._kill([actor for actor in self.actors if actor.process is process])
        process.restart()

    def abandon(self):
        self._kill(list(self.actors))

    def pause(self, stall_chance=0.0):
        """Give way. The checks, which are no actor, never do."""
        actor = getcurrent()
        if isinstance(actor, Actor):
            if not actor.crashed:
                if self.chance(stall_chance):
                    self._stall(actor)
                actor.parent.switch()
            if actor.crashed:
                raise Crash

    def pause_to_crash(self):
        """Have the actor's process die at its next turn."""
        getcurrent().doomed = True
        self.pause()

    def call(self, name, process, work):
        """Call another process. A call that timed out may still be carried out, at any time."""
        if self.chance(self.faults.network / 3):
            self.note("requests lost")
            raise AnalyzerError("the request was lost")
        callee = self.spawn(name, process, work)
        if self.chance(self.faults.network):
            self.note("replies lost or late")
            if self.chance(0.5):
                self._stall(callee)
            raise AnalyzerError("the call timed out")
        caller = getcurrent()
        caller.awaited = callee
        self.pause()
        caller.awaited = None
        if callee.error is not None:
            raise AnalyzerError("the call failed")
        return callee.result

    def _ready(self):
        return [actor for actor in self.actors if actor.awaited is None or actor.awaited.dead]

    def _stall(self, actor):
        actor.pace = self.random.choice(_STALLED_PACES)
        self.covered["stalls"] += 1

    def _kill(self, actors):
        for actor in actors:
            actor.crashed = True
            self._resume(actor)

    def _resume(self, actor):
        try:
            actor.switch()
        finally:
            if actor.dead:
                self.actors.remove(actor)


class SteppedDatabase(Database):
    """The real database. Its user gives way before each transaction, and a commit may fail."""

    scheduler = None
    after_commit = None
    _is_writing = False

    @contextmanager
    def read(self):
        # A read within a write is part of that transaction's turn.
        if self.scheduler and not self._is_writing:
            self.scheduler.pause(self.scheduler.faults.stall / 4)
        with super().read() as connection:
            yield connection

    @contextmanager
    def write(self):
        scheduler = self.scheduler
        if scheduler is None:
            with super().write() as connection:
                yield connection
            return
        # Between a look and the write that acts on it is where others must get ahead.
        scheduler.pause(scheduler.faults.stall)
        with super().write() as connection:
            self._is_writing = True
            try:
                yield connection
            finally:
                self._is_writing = False
            if scheduler.chance(scheduler.faults.commit):
                scheduler.note("commits rolled back")
                raise StorageError("the commit failed")
        scheduler.covered["commits"] += 1
        self.after_commit()
        if scheduler.chance(scheduler.faults.commit):
            scheduler.note("commits that succeeded but seemed to fail")
            raise StorageError("the connection broke before the commit was confirmed")

    def scrub(self):
        """Emptying the log changes no row, so only its refusals are played."""
        if self.scheduler is None:
            return True
        self.scheduler.pause()
        return not self.scheduler.chance(self.scheduler.faults.commit)

    def delete_step(self, statement):
        """Without the sleep that lets other threads in."""
        with self.write() as connection:
            connection.execute(statement)

    def __exit__(self, *exception):
        """Engines are kept from one schedule to the next."""
