"""Real service processes, and plain gRPC channels to them."""

import time
from contextlib import contextmanager

import grpc

from rrproto.config import read_toml
from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.service.database.signed_tasks import read_pieces
from rrproto.v1.shuffler_pb2_grpc import ShufflerServiceStub
from rrproto_cli.local import LocalDeployment
from tests.services.databases import fresh_database
from tests.services.rig import LARGE_BUDGET

DEADLINE = 60
_QUICK_RECONNECT = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.use_local_subchannel_pool", 1),
]


@contextmanager
def running_deployment(analyzer=None, shuffler=None):
    with fresh_database("analyzer") as analyzer_url, fresh_database("shuffler") as shuffler_url:
        common = {"lease_seconds": 1, "log_level": "debug"}
        policy = {"min_batch": 2, "max_local_epsilon": 100}
        with LocalDeployment(
            budget=LARGE_BUDGET,
            analyzer={"database_url": analyzer_url, "workers": 1, **common, **(analyzer or {})},
            shuffler={"database_url": shuffler_url, **policy, **common, **(shuffler or {})},
        ) as deployment:
            yield deployment


def add_task(deployment, terms):
    task_id = deployment.add_task(terms)
    return parse_task(join_pieces(read_pieces(deployment.analyzer_db, task_id)).task)


class Backend:
    """Calls the shuffler with the deployment's own source's token, unless given another."""

    def __init__(self, deployment, address=None):
        self.config = read_toml(deployment.client_config)
        authorities = "\n".join(self.config["shuffler_authorities"]).encode()
        self.channel = grpc.secure_channel(
            address or self.config["shuffler_address"],
            grpc.ssl_channel_credentials(authorities),
            _QUICK_RECONNECT,
        )
        self.stub = ShufflerServiceStub(self.channel)

    def call(self, method, request, token=None, headers=()):
        metadata = [("authorization", f"Bearer {token or self.config['token']}"), *headers]
        return getattr(self.stub, method)(
            request, metadata=metadata, timeout=DEADLINE, wait_for_ready=True
        )

    def upload(self, request, **options):
        return self.call("Upload", request, **options)


def analyzer_channel(deployment, key=None, chain=None):
    """A channel to the analyzer; by default with the shuffler's certificate."""
    folder, config = deployment.shuffler_config.parent, read_toml(deployment.shuffler_config)
    credentials = grpc.ssl_channel_credentials(
        "\n".join(config["analyzer_authorities"]).encode(),
        (folder / "tls.key").read_bytes() if key is None else key or None,
        (folder / "tls.crt").read_bytes() if chain is None else chain or None,
    )
    return grpc.secure_channel(deployment.address("analyzer"), credentials)


def eventually(look):
    """Return the first true result."""
    deadline = time.monotonic() + DEADLINE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def status_of(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK
