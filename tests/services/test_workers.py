"""Worker processes: their results, their errors and their ends."""

import operator
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rrproto.errors import InputError
from rrproto.protocol.task import check_name
from rrproto.service.workers import WorkerError, Workers
from tests.services.processes import eventually


@pytest.fixture
def workers():
    with closing(Workers(1)) as one:
        yield one


def test_our_own_errors_come_back_and_others_are_not_quoted(workers):
    pid = workers.run(os.getpid)
    with pytest.raises(InputError, match="a task's name"):
        workers.run(check_name, "no name", "task")
    with pytest.raises(WorkerError, match="KeyError at") as raised:
        workers.run(operator.getitem, {}, "planted")
    assert "planted" not in str(raised.value)
    assert workers.run(os.getpid) == pid != os.getpid()


def test_a_worker_that_dies_at_work_fails_that_call_alone(workers):
    pid = workers.run(os.getpid)
    with pytest.raises(WorkerError, match="died"):
        workers.run(os.kill, pid, signal.SIGKILL)
    assert workers.run(os.getpid) != pid


def test_closing_fails_the_call_at_work_and_those_that_wait(workers):
    pid = workers.run(os.getpid)
    state = ["ps", "-o", "stat=", "-p", str(pid)]
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(workers.run, os.kill, pid, signal.SIGSTOP)]
        eventually(lambda: b"T" in subprocess.check_output(state))
        calls += [pool.submit(workers.run, len, bytes(4 << 20)) for _ in range(2)]
        workers.close()
    assert all("stopping" in str(call.exception()) for call in calls)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
