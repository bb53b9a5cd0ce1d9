"""Looking into the real services."""

from rrproto.clock import now_ms
from rrproto_shuffler.status import read_status


def counter(deployment, name):
    return read_status(deployment.shuffler_db, now_ms())["counters"].get(name, 0)


def received(deployment, name):
    """How many contributions the task's open round has stored."""
    tasks = read_status(deployment.shuffler_db, now_ms())["tasks"]
    return next(task for task in tasks if task["name"] == name)["rounds"][-1]["received"]


def release(deployment, name, number=0):
    assert deployment.close_round(name) == number
    return deployment.wait_for_release(name, number)


def counts(published):
    return [round(each["count"]) for each in published["questions"][0]["estimates"]]
