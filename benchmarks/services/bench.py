"""Both services, warmed up, and the steps of a measured round."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil
import sqlalchemy as sa

from benchmarks.services import workload
from benchmarks.services.callers import Callers
from benchmarks.services.meters import cpu_seconds
from benchmarks.services.workload import TERMS, WARM_UP
from rrproto.config import read_toml
from rrproto.protocol.release import Release
from rrproto_cli.local import LocalDeployment
from rrproto_shuffler.schema import RoundState, rounds
from tests.services.databases import POSTGRES_URL
from tests.services.processes import running_deployment

LONGEST_SECONDS = 7_200


@dataclass
class Bench:
    """A deployment whose workers have started, with the measured round open."""

    deployment: LocalDeployment
    services: list[str] = field(default_factory=lambda: ["shuffler", "analyzer"])

    def pids(self) -> dict[str, int]:
        return {name: self.deployment.pid(name) for name in self.services}

    def cpu(self) -> dict[str, float]:
        pids = self.pids()
        if POSTGRES_URL:
            (backend,) = self.deployment.shuffler_db.rows(sa.select(sa.func.pg_backend_pid()))[0]
            pids["database"] = psutil.Process(backend).ppid()
        return {name: cpu_seconds(pid) for name, pid in pids.items()}

    def cpu_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: seconds - before[name] for name, seconds in self.cpu().items()}

    def connect(self, connections: int, address: str | None = None) -> Callers:
        config = read_toml(self.deployment.client_config)
        return Callers(address or self.deployment.address("shuffler"), config, connections)

    def send(self, number: int, reports: Iterator[bytes], size: int, connections: int) -> None:
        with self.connect(connections) as connected:
            connected.call_all(requests(number, reports, size))

    def release(self, number: int, reports: int) -> Release:
        """Wait for the release of a closed round, and until both services have cleaned up."""
        deadline = time.monotonic() + LONGEST_SECONDS
        while self.state(number) != (RoundState.RELEASED, False):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        release = self.deployment.wait_for_release(TERMS.name, number)
        assert (release["state"], release["reports"]) == ("published", reports)
        return release

    def close(self) -> None:
        self.deployment.close_round(TERMS.name)

    def state(self, number: int) -> tuple[str, bool]:
        query = sa.select(rounds.c.state, rounds.c.to_purge).where(rounds.c.number == number)
        return tuple(self.deployment.shuffler_db.rows(query)[0])


def requests(number: int, reports: Iterator[bytes], size: int) -> Iterator[bytes]:
    return (each.SerializeToString() for each in workload.uploads(number, reports, size))


@contextmanager
def warmed_up(warm_up: list[bytes], workers: int = 2) -> Iterator[Bench]:
    defaults = {"lease_seconds": 10, "log_level": "info"}
    with running_deployment(
        {"workers": workers, **defaults}, {"sync_seconds": 2, **defaults}
    ) as up:
        bench = Bench(up)
        workload.add_task(up)
        bench.send(WARM_UP, iter(warm_up), 1_000, 1)
        bench.close()
        bench.release(WARM_UP, len(warm_up))
        yield bench
