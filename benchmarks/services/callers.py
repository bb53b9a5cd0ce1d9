"""Many connections that each make one call at a time; and a server whose calls do nothing."""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

UPLOAD = "/rrproto.v1.ShufflerService/Upload"


def call_all(
    address: str, client_config: dict[str, Any], requests: Iterator[bytes], connections: int
) -> list[float]:
    """Send every request as an Upload, and return each call's latency in seconds."""
    authorities = "\n".join(client_config["shuffler_authorities"]).encode()
    headers = [("authorization", f"Bearer {client_config['token']}")]
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    latencies: list[float] = []

    async def caller() -> None:
        credentials = grpc.ssl_channel_credentials(authorities)
        async with grpc.aio.secure_channel(address, credentials, own_connection) as channel:
            await asyncio.wait_for(channel.channel_ready(), 60)
            call = channel.unary_unary(UPLOAD)
            for request in requests:
                start = time.perf_counter()
                await call(request, metadata=headers, timeout=120)
                latencies.append(time.perf_counter() - start)

    async def all_callers() -> None:
        await asyncio.gather(*(caller() for _ in range(connections)))

    asyncio.run(all_callers())
    return latencies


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
