"""A backend that randomizes for its users, under Gunicorn. See README.md."""

import os

from flask import Flask, request

from rrproto_client import Client

# Made once, before Gunicorn forks. Each worker opens its own connection when it first reports.
client = Client.from_config(os.environ["RRPROTO_CONFIG"])
app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 4_096


def signed_in_user() -> str:
    """Put your own authentication here. Whoever can invent users can skew the estimates."""
    return request.headers["X-User"]


@app.put("/theme")
def set_theme() -> dict[str, int]:
    """The answer is in the body, because access logs keep URLs."""
    client.report("usage", signed_in_user(), {"theme": request.get_data(as_text=True)})
    return {"worker": os.getpid()}


@app.get("/stats")
def stats() -> dict[str, object]:
    """For operators only. Each worker has counts of its own."""
    return {"worker": os.getpid(), **client.stats()}
