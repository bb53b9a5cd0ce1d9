"""Reading releases from the analyzer, over HTTPS."""

from datetime import datetime
from pathlib import Path
from typing import Self, cast

from rrproto.protocol.release import Release, Status
from rrproto_client.config import ReaderConfig
from rrproto_client.results_api import ResultsApi, poll


class Reader:
    """Reads published results with a reader's token. It is safe in any thread or process."""

    def __init__(self, config: ReaderConfig) -> None:
        self._api = ResultsApi(config)

    @classmethod
    def from_config(cls, path: str | Path) -> Self:
        return cls(ReaderConfig.load(path))

    def releases(
        self,
        name: str,
        round: int | None = None,
        since: datetime | str | None = None,
        wait: float | None = None,
    ) -> list[Release]:
        """Return a task's releases: all, one round's, or those that closed since a time.

        With `wait` it polls, through an outage too, for up to that many seconds until there is
        one. An empty list means that there is none yet.
        """
        since = since.isoformat() if isinstance(since, datetime) else since

        def fetch() -> list[Release]:
            body = self._api.download(name, "releases.json", round=round, since=since)
            return list(self._api.parse(body, "releases")["releases"])

        return poll(fetch, wait or 0)

    def status(self, name: str) -> Status:
        """Return where a task stands, what its next release waits for, and its budget."""
        return cast(Status, self._api.parse(self._api.download(name, "status.json"), "state"))
