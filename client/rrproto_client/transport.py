"""The three calls to the shuffler. Each has a deadline, and none is retried here."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import grpc

from rrproto.config import split_address
from rrproto.errors import RRProtoError
from rrproto.protocol.wire import join_pieces
from rrproto.v1 import shuffler_pb2, shuffler_pb2_grpc, task_pb2
from rrproto_client.backend.forks import between_forks
from rrproto_client.errors import (
    DeniedError,
    FailedCallError,
    RefusedError,
    UnavailableError,
    UnknownTaskError,
)
from rrproto_client.hosts import is_loopback
from rrproto_client.sealed import SealedUpload

_CHANNEL_OPTIONS = (
    # gRPC's own backoff grows to two minutes, long after a restarted shuffler is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
    # These also set TCP_USER_TIMEOUT, which ends a connection whose peer has vanished.
    ("grpc.keepalive_time_ms", 300_000),
    ("grpc.keepalive_timeout_ms", 20_000),
)
_REASONS: dict[int, str] = {
    number: name.removeprefix("REFUSAL_REASON_").lower()
    for name, number in shuffler_pb2.RefusalReason.items()
}


class Transport:
    """A TLS channel, opened at the first call. One process may use it, from any thread."""

    def __init__(self, address: str, authorities: Sequence[str], token: str) -> None:
        self._address = address
        self._authorities = "\n".join(authorities).encode() or None
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._lock = threading.Lock()
        self._open: tuple[grpc.Channel, shuffler_pb2_grpc.ShufflerServiceStub] | None = None
        self._closed = False

    def get_round(self, name: str, timeout: float) -> shuffler_pb2.Round:
        request = shuffler_pb2.GetRoundRequest(task_name=name)
        with self._call(name) as stub:
            return stub.GetRound(request, timeout=timeout, metadata=self._metadata).round

    def get_task(self, name: str, task_id: bytes, timeout: float) -> task_pb2.SignedTask:
        request = shuffler_pb2.GetTaskRequest(task_id=task_id)
        with self._call(name) as stub:
            stream = stub.GetTask(request, timeout=timeout, metadata=self._metadata)
            try:
                return join_pieces(response.piece for response in stream)
            finally:
                stream.cancel()

    def upload(self, upload: SealedUpload, timeout: float) -> Counter[str]:
        """Return how many contributions were refused, by reason. The rest are on disk."""
        if not isinstance(upload, SealedUpload):
            raise TypeError("only sealed reports are sent")
        try:
            with self._call() as stub:
                response = stub.Upload(upload.request, timeout=timeout, metadata=self._metadata)
        except RefusedError:
            return Counter(invalid_upload=upload.count)
        refused: Counter[str] = Counter()
        for refusal in response.refusals:
            refused[_REASONS.get(refusal.reason, "unspecified")] += len(refusal.positions)
        if response.accepted + refused.total() != upload.count:
            raise FailedCallError("the shuffler's answer does not account for the whole upload")
        return +refused

    def close(self) -> None:
        """End the calls in flight, and allow no more."""
        with self._lock:
            self._closed = True
            if self._open:
                self._open[0].close()

    @contextmanager
    def _call(self, name: str | None = None) -> Iterator[shuffler_pb2_grpc.ShufflerServiceStub]:
        try:
            with between_forks():
                yield self._stub()
        except grpc.RpcError as error:
            raise self._explain(error, name) from None
        except ValueError:
            if not self._closed:
                raise
            raise UnavailableError("the client is closed") from None

    def _stub(self) -> shuffler_pb2_grpc.ShufflerServiceStub:
        with self._lock:
            if self._closed:
                raise UnavailableError("the client is closed")
            if self._open is None:
                proxied = not is_loopback(split_address(self._address)[0])
                channel = grpc.secure_channel(
                    f"dns:///{self._address}",
                    grpc.ssl_channel_credentials(self._authorities),
                    (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(proxied))),
                )
                self._open = channel, shuffler_pb2_grpc.ShufflerServiceStub(channel)
            return self._open[1]

    def _explain(self, error: grpc.RpcError, name: str | None) -> RRProtoError:
        """Put a status in our own words, since the peer's text might quote what was sent."""
        shuffler = f"the shuffler at {self._address}"
        details = (error.details() or "").lower()
        match error.code():
            case grpc.StatusCode.UNAUTHENTICATED | grpc.StatusCode.PERMISSION_DENIED:
                return DeniedError(
                    f"{shuffler} does not accept this token: it is wrong, revoked or expired. "
                    "A source gets its token from `rrproto source add`, and a device from its "
                    "backend"
                )
            case grpc.StatusCode.NOT_FOUND if name:
                return UnknownTaskError(
                    f"{shuffler} has no live task {name!r} for this source; check the name, "
                    f"and ask the analyzer with `rrproto task status {name}`"
                )
            case grpc.StatusCode.INVALID_ARGUMENT:
                return RefusedError(f"{shuffler} refused a request as invalid")
            # Uploads fit the protocol's limit, but a proxy may have a lower one.
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
                return RefusedError(f"{shuffler} refused a request as too large")
            case grpc.StatusCode.UNAVAILABLE if "handshake" in details:
                return UnavailableError(
                    f"the TLS handshake with {shuffler} failed; check shuffler_authorities, "
                    "and that its certificate is current and names this host"
                )
            case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
                return UnavailableError(
                    f"cannot reach {shuffler}; check shuffler_address, and that it is running"
                )
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return UnavailableError(f"{shuffler} did not answer in time")
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                return UnavailableError(f"{shuffler} is busy, or this source is over its rate")
            case code:
                return FailedCallError(f"{shuffler} failed with {code.name}; see its log")
