"""Whether a replica should be sent calls: its database must take a write, promptly."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from grpc_health.v1 import health, health_pb2

from rrproto.service.database.connection import Database
from rrproto.service.monitoring.logs import describe, log

_PROBE_SECONDS = 1


class Readiness:
    """The latest probe's outcome, which /readyz and gRPC's health service give without waiting."""

    def __init__(self, db: Database, service_name: str) -> None:
        self._db = db
        self._names = ("", service_name)
        # Its own, since a database that hangs soon holds every shared thread.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="readiness")
        self.health = health.aio.HealthServicer()
        self.problem = ""

    async def probe(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._db.check)
        except Exception as error:  # one that escaped would end the probing
            self._note(describe(error))
        else:
            self._note("")
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            await self.health.set(name, statuses.NOT_SERVING if self.problem else statuses.SERVING)

    async def keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await self.probe()

    def _note(self, problem: str) -> None:
        if problem and problem != self.problem:
            log("not_ready", logging.WARNING, error=problem)
        elif self.problem and not problem:
            log("ready")
        self.problem = problem
