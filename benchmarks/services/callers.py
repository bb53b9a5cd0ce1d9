"""Many connections that each make one call at a time; and a server whose calls do nothing."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Iterable, Iterator
from pathlib import Path
from typing import Any

import grpc

UPLOAD = "/rrproto.v1.ShufflerService/Upload"
_RUNNER = asyncio.Runner()


class Callers:
    """Connections that stay open between runs, so that no handshake is measured."""

    def __init__(self, address: str, client_config: dict[str, Any], connections: int) -> None:
        self._headers = [("authorization", f"Bearer {client_config['token']}")]
        authorities = "\n".join(client_config["shuffler_authorities"]).encode()
        credentials = grpc.ssl_channel_credentials(authorities)
        own_connection = [("grpc.use_local_subchannel_pool", 1)]

        async def connect() -> grpc.aio.Channel:
            channel = grpc.aio.secure_channel(address, credentials, own_connection)
            await asyncio.wait_for(channel.channel_ready(), 60)
            return channel

        self._channels = _together(connect() for _ in range(connections))

    def __enter__(self) -> "Callers":
        return self

    def __exit__(self, *exception: object) -> None:
        _together(channel.close() for channel in self._channels)

    def call_all(self, requests: Iterator[bytes]) -> list[float]:
        """Send every request as an Upload, and return each call's latency in seconds."""
        latencies: list[float] = []

        async def caller(channel: grpc.aio.Channel) -> None:
            call = channel.unary_unary(UPLOAD)
            for request in requests:
                start = time.perf_counter()
                await call(request, metadata=self._headers, timeout=120)
                latencies.append(time.perf_counter() - start)

        _together(map(caller, self._channels))
        return latencies


def _together(work: Iterable[Awaitable[Any]]) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*work)

    return _RUNNER.run(gather())


async def _serve_empty_calls(address: str, folder: Path) -> None:
    async def nothing(request: bytes, context: object) -> bytes:
        return b""

    _, service, method = UPLOAD.split("/")
    handlers = {method: grpc.unary_unary_rpc_method_handler(nothing)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, handlers)])
    pair = (folder / "tls.key").read_bytes(), (folder / "tls.crt").read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve_empty_calls(sys.argv[1], Path(sys.argv[2])))
