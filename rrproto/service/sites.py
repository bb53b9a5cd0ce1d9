"""HTTP listeners, and the routes for orchestrators and Prometheus that any of them can have."""

import asyncio
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import prometheus_client
from aiohttp import web

from rrproto.service.sockets import DRAIN_SECONDS, IDLE_SECONDS, CappedListener

_LONGEST_LINE = 16_384


async def start_site(
    listener: CappedListener,
    app: web.Application,
    tls: ssl.SSLContext | None,
    stack: AsyncExitStack,
) -> None:
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        max_line_size=_LONGEST_LINE,
        shutdown_timeout=DRAIN_SECONDS,
        keepalive_timeout=IDLE_SECONDS,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls).start()


def probes_app(
    registry: prometheus_client.CollectorRegistry, problem: Callable[[], str] = str
) -> web.Application:
    """`problem` says why the process is not ready, if it is not."""
    # Their own, since a database that hangs soon holds every shared thread.
    threads = ThreadPoolExecutor(4, thread_name_prefix="metrics")

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.get_running_loop().run_in_executor(
            threads, prometheus_client.generate_latest, registry
        )
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        if cause := problem():
            return web.Response(status=503, text=f"{cause}\n")
        return web.Response(text="ready\n")

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    return app
