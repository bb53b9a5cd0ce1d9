"""Whether a replica should be sent calls: its database and its certificates must be usable."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from grpc_health.v1 import health, health_pb2

from rrproto.clock import Clock
from rrproto.service.database.connection import Database
from rrproto.service.monitoring.logs import describe, log
from rrproto.service.rpc.tls import Certificate

_PROBE_SECONDS = 1


class Readiness:
    """The latest probe's outcome, which /readyz and gRPC's health service give without waiting."""

    def __init__(
        self, db: Database, certificates: Sequence[Certificate], clock: Clock, service_name: str
    ) -> None:
        self._db = db
        self._certificates = certificates
        self._clock = clock
        self._names = ("", service_name)
        # Its own, since a database that hangs soon holds every shared thread.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="readiness")
        self.health = health.aio.HealthServicer()
        self.problem = self.database_problem = ""

    async def probe(self) -> None:
        self.database_problem = await self._outcome(self._db.check)
        self._note(self.database_problem or await self._outcome(self._expiry_problem))
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            await self.health.set(name, statuses.NOT_SERVING if self.problem else statuses.SERVING)

    async def keep_probing(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            await self.probe()

    async def _outcome(self, check: Callable[[], str | None]) -> str:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, check) or ""
        except Exception as error:  # one that escaped would end the probing
            return describe(error)

    def _expiry_problem(self) -> str:
        problems = (each.expiry_problem(self._clock()) for each in self._certificates)
        return next(filter(None, problems), "")

    def _note(self, problem: str) -> None:
        if problem and problem != self.problem:
            log("not_ready", logging.WARNING, error=problem)
        elif self.problem and not problem:
            log("ready")
        self.problem = problem
