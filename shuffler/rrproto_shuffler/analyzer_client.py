"""The shuffler's calls to the analyzer. They carry no header of ours, and each has a deadline."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import grpc

from rrproto.errors import RRProtoError
from rrproto.protocol.wire import join_pieces
from rrproto.service.rpc.tls import Certificate, KeyPair, join_authorities
from rrproto.v1 import analyzer_pb2 as pb
from rrproto.v1.analyzer_pb2_grpc import AnalyzerServiceStub
from rrproto.v1.task_pb2 import SignedTask
from rrproto_shuffler.config import ShufflerConfig

_SHORT_SECONDS = 30
_LONG_SECONDS = 120
_OPTIONS = (
    ("grpc.lb_policy_name", "round_robin"),  # spreads a batch's chunks over the replicas
    ("grpc.dns_min_time_between_resolutions_ms", 2_000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
)


class LinkError(RRProtoError):
    """A call to the analyzer failed."""


class Link(Protocol):
    """The methods of AnalyzerService. Each raises LinkError."""

    def sync(self, request: pb.SyncRequest) -> pb.SyncResponse: ...
    def fetch_task(self, task_id: bytes) -> SignedTask: ...
    def deliver(self, request: pb.DeliverRequest) -> None: ...
    def finish(self, header: pb.BatchHeader) -> pb.FinishResponse: ...


class GrpcLink:
    """Over mutual TLS, on a channel that is made anew when the certificate is renewed."""

    def __init__(self, config: ShufflerConfig, certificate: Certificate) -> None:
        self._address = config.analyzer_address
        self._authorities = join_authorities(config.analyzer_authorities, "analyzer")
        self._certificate = certificate
        self._lock = threading.Lock()
        self._connect(certificate.current())

    def sync(self, request: pb.SyncRequest) -> pb.SyncResponse:
        with self._stub() as stub:
            return stub.Sync(request, timeout=_SHORT_SECONDS)

    def fetch_task(self, task_id: bytes) -> SignedTask:
        with self._stub() as stub:
            stream = stub.FetchTask(pb.FetchTaskRequest(task_id=task_id), timeout=_LONG_SECONDS)
            return join_pieces(response.piece for response in stream)

    def deliver(self, request: pb.DeliverRequest) -> None:
        with self._stub() as stub:
            stub.Deliver(request, timeout=_LONG_SECONDS)

    def finish(self, header: pb.BatchHeader) -> pb.FinishResponse:
        with self._stub() as stub:
            return stub.Finish(pb.FinishRequest(header=header), timeout=_SHORT_SECONDS)

    def close(self) -> None:
        self._channel.close()

    def _connect(self, pair: KeyPair) -> None:
        credentials = grpc.ssl_channel_credentials(self._authorities, pair.key, pair.chain)
        self._pair = pair
        self._channel = grpc.secure_channel(f"dns:///{self._address}", credentials, _OPTIONS)
        self._service = AnalyzerServiceStub(self._channel)

    @contextmanager
    def _stub(self) -> Iterator[AnalyzerServiceStub]:
        with self._lock:
            if (pair := self._certificate.current()) is not self._pair:
                self._channel.close()  # calls in flight fail, and are repeated like any other
                self._connect(pair)
        try:
            yield self._service
        except grpc.RpcError as error:
            raise LinkError(
                f"the call to the analyzer at {self._address} failed "
                f"({error.code().name}: {error.details()})"
            ) from None
