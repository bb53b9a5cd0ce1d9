"""Runs in a client container: steady uploads to the task "steady", until a file says stop.

In each round, contributor i sends the value i, unrandomized, so that a release shows exactly who
was counted. At the end it prints who was acknowledged in each round.
"""

import json
import os
import time
import tomllib
from collections import defaultdict
from pathlib import Path

import grpc
from reports import upload_of

from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.v1 import shuffler_pb2 as pb
from rrproto.v1.shuffler_pb2_grpc import ShufflerServiceStub

UPLOAD_SIZE = 10
deadline = time.monotonic() + 3_000
config = tomllib.loads(Path("/data/config.toml").read_text())
options = {"metadata": [("authorization", f"Bearer {os.environ['TOKEN']}")], "timeout": 5}
retries = 0


def connect():
    return ShufflerServiceStub(
        grpc.secure_channel(
            f"dns:///{config['shuffler_address']}",
            grpc.ssl_channel_credentials("".join(config["shuffler_authorities"]).encode()),
            [
                ("grpc.lb_policy_name", "round_robin"),
                ("grpc.max_reconnect_backoff_ms", 1_000),
                ("grpc.dns_min_time_between_resolutions_ms", 1_000),
            ],
        )
    )


def call(method, request):
    """Send the same bytes until they are answered."""
    global retries
    while time.monotonic() < deadline:
        try:
            return method(request, **options)
        except grpc.RpcError:
            retries += 1
            time.sleep(0.2)
    raise TimeoutError


def current_round():
    return call(lookups.GetRound, pb.GetRoundRequest(task_name="steady")).round


# On one channel the two calls would alternate, and one replica would get every upload.
lookups, uploads = connect(), connect()
pieces = lookups.GetTask(pb.GetTaskRequest(task_id=current_round().task_id), **options)
task = parse_task(join_pieces(response.piece for response in pieces).task)
values = task.terms.questionnaire.mechanisms[0].domain_size
sent, acknowledged = defaultdict(int), defaultdict(list)
last_round = None
while True:
    number = current_round().number
    if last_round is None and Path("/tmp/stop").exists():
        last_round = number
    if last_round is not None and number > last_round:
        break
    users = range(sent[number], min(sent[number] + UPLOAD_SIZE, values))
    if users:
        sent[number] = users.stop
        answer = call(uploads.Upload, upload_of(task, number, users))
        refused = {position for refusal in answer.refusals for position in refusal.positions}
        acknowledged[number] += [user for at, user in enumerate(users) if at not in refused]
    time.sleep(0.1)
print(json.dumps({"acknowledged": acknowledged, "retries": retries, "last_round": last_round}))
