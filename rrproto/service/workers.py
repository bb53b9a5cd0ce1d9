"""Worker processes, for work that would hold the interpreter's lock."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import ParamSpec, Protocol, TypeVar

from rrproto.errors import RRProtoError
from rrproto.service.logs import configure_logs

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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
    """A worker died. Trying again gets a new one."""


class Workers:
    """Spawned when first needed, replaced when broken, and dead as soon as their parent is."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._pool = self._new_pool()

    def run(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        pool = self._pool
        try:
            return pool.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            with self._lock:
                if self._pool is pool:
                    self._pool = self._new_pool()
            raise WorkerError("a worker process died; is the machine out of memory?") from None

    def _new_pool(self) -> ProcessPoolExecutor:
        # Forking would copy gRPC's threads and the database's connections.
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._count, mp_context=spawn, initializer=_set_up_worker)


def kill_workers() -> None:
    """End this process's workers. They write nothing, so no work is left half done."""
    for child in multiprocessing.active_children():
        child.kill()


def _set_up_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    configure_logs("warning")
    # The pool provides the parallelism; numpy's own threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
