"""Forks, exits and imports."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from rrproto_client import policy
from rrproto_client.backend import forks, sealing
from tests.client.scripted import RED, terms_of


def test_a_fork_repeats_no_draw_and_seals_nobody_twice(shuffler, store):
    poll, noise = shuffler.serve(), shuffler.serve(terms_of("noise", local_epsilon=0.01))
    settings = shuffler.settings(linger_seconds=600, close_seconds=30, store=store)
    script = Path(__file__).with_name("forking.py")
    subprocess.run([sys.executable, script, json.dumps(settings)], check=True, timeout=120)

    assert Counter(shuffler.received(poll)) == {(0, 0): 40, (0, 1): 40, (0, 2): 4 * 40 + 1}
    uploads = [each for each in shuffler.stored.values() if each.task_id == noise.id]
    draws = [[noise.open(0, each.sealed) for each in sent.contributions[:40]] for sent in uploads]
    assert len(set(map(tuple, draws))) == len(draws) == 6
    reports = [each.sealed for upload in shuffler.stored.values() for each in upload.contributions]
    assert len({report[:32] for report in reports}) == 482  # no ephemeral key came twice


@pytest.mark.parametrize(("module", "name"), [(policy, "verify_task"), (sealing, "seal_rows")])
def test_a_fork_waits_for_work_that_may_hold_a_lock(shuffler, connect, monkeypatch, module, name):
    work, awaited = getattr(module, name), []

    def watched(*arguments):
        awaited.append(forks._process.calls)
        return work(*arguments)

    monkeypatch.setattr(module, name, watched)
    shuffler.serve()
    client = connect()
    client.report("poll", 1, RED)
    assert client.flush(30)
    assert len(awaited) == 1 and awaited[0] > 0


def test_importing_the_sdk_loads_nothing_heavy_and_starts_nothing():
    code = """
import sys, threading
from rrproto_client import Client, ClientConfig
Client(ClientConfig(tag_secret=bytes(32), store="memory"))
heavy = {"scipy", "sqlalchemy", "psycopg", "typer", "rich", "rrproto.seeded"} & set(sys.modules)
assert not heavy and threading.active_count() == 1, heavy
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
