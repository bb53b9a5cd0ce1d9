"""Run by test_processes.py, so that pytest's own process never forks."""

import json
import os
import sys
import threading

from rrproto_client import Client, ClientConfig
from rrproto_client.backend import forks

forks._LONGEST_WAIT_SECONDS = 60  # a busy machine can draw a call out past the usual limit
client = Client(ClientConfig(**json.loads(sys.argv[1])))


def report(users, colour):
    client.report_many("poll", users, {"colour": [colour] * len(users)})
    client.report_many("noise", users, {"colour": [colour] * len(users)})


# Before the fork: an open channel, running threads, draws made and a queue that is not empty.
report(range(40), "planted-red")
assert client.flush(30)
report(range(40, 80), "planted-green")


def keep_a_call_in_flight():
    while not done.is_set():
        client.task("poll")


done = threading.Event()
caller = threading.Thread(target=keep_a_call_in_flight, daemon=True)
caller.start()

children = []
for child in range(4):
    if pid := os.fork():
        children.append(pid)
    else:
        assert client.stats()["reported"] == 0
        report([*range(100 * (child + 1), 100 * (child + 1) + 40), "shared", 0], "planted-blue")
        sys.exit()  # which flushes

done.set()
caller.join()
assert all(os.waitpid(pid, 0)[1] == 0 for pid in children)
assert client.stats()["queued"] == 80
