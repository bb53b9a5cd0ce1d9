"""Worker processes, for work that would hold the interpreter's lock.

No library pool bears having a worker killed, since their workers share pipes and locks. Under
Python 3.11 ProcessPoolExecutor can then hang at exit. Loky fails every other call too, and Pebble
leaves the calls that wait unanswered when it is stopped. So each worker has a pipe of its own.
"""

import multiprocessing
import os
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, cast

from rrproto.errors import RRProtoError
from rrproto.service.monitoring.logs import configure_logs, describe

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Pipe: TypeAlias = "Connection[Any, Any]"

# Forking would copy gRPC's threads and the database's connections.
_SPAWN = multiprocessing.get_context("spawn")


class Run(Protocol):
    """Calls a function, perhaps in another process, and waits for its result."""

    def __call__(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result: ...


class WorkerError(RRProtoError):
    """A worker died or failed. Trying again may succeed."""


class StoppingError(WorkerError):
    """The workers were closed."""

    def __init__(self) -> None:
        super().__init__("the service is stopping")


class Workers:
    """Spawned when first needed, replaced when dead, and dead as soon as their parent is."""

    def __init__(self, count: int) -> None:
        self._workers = [_Worker() for _ in range(count)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def run(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        worker = self._idle.get()
        try:
            result, error = worker.ask((function, args, kwargs))
        finally:
            self._idle.put(worker)
        if error is not None:
            raise error
        return cast(_Result, result)

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Like the built-in, on all workers. It reads only a little ahead, so memory is flat."""
        pending: deque[Future[_Result]] = deque()
        with ThreadPoolExecutor(len(self._workers)) as threads:
            for item in items:
                pending.append(threads.submit(self.run, function, item))
                if len(pending) > 2 * len(self._workers):
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def close(self) -> None:
        """Kill the workers and fail every call. They write nothing, so none is half done."""
        for worker in self._workers:
            worker.close()


class _Worker:
    """One thread at a time asks; any thread may close."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._process: multiprocessing.process.BaseProcess | None = None

    def ask(self, call: object) -> tuple[object, RRProtoError | None]:
        with self._lock:
            if self._closed:
                raise StoppingError
            if self._process is None or not self._process.is_alive():
                self._start()
        try:
            self._pipe.send(call)
            answer: tuple[object, RRProtoError | None] = self._pipe.recv()
        except (EOFError, OSError):
            with self._lock:
                self._kill()
                if self._closed:
                    raise StoppingError from None
            raise WorkerError("a worker process died; is memory short?") from None
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._kill()

    def _start(self) -> None:
        self._pipe, theirs = _SPAWN.Pipe()
        with theirs:
            process = _SPAWN.Process(target=_work, args=(theirs,), daemon=True)
            process.start()
        self._process = process

    def _kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _work(pipe: _Pipe) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    configure_logs("warning")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_outcome(*pipe.recv()))


def _outcome(
    function: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[object, RRProtoError | None]:
    try:
        return function(*args, **kwargs), None
    except RRProtoError as error:
        return None, error
    except Exception as error:
        # Rule 12: described here, where its traceback is, and never quoted.
        return None, WorkerError(f"a worker failed: {describe(error)}")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
