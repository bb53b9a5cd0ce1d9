"""Reading releases from the analyzer, over HTTPS."""

import json
import ssl
import time
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Self, cast
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urlsplit
from urllib.request import (
    HTTPDefaultErrorHandler,
    HTTPErrorProcessor,
    HTTPSHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
)

from rrproto.errors import InputError, RRProtoError
from rrproto.protocol.limits import MIB
from rrproto.protocol.release import Release, Status
from rrproto.protocol.task import check_name
from rrproto_client.backoff import Backoff
from rrproto_client.config import ReaderConfig
from rrproto_client.errors import DeniedError, UnavailableError, UnknownTaskError
from rrproto_client.hosts import is_loopback

_MAX_RESPONSE_BYTES = 2_048 * MIB
_LONGEST_POLL_SECONDS = 1.0


class Reader:
    """Reads published results with a reader's token. It is safe in any thread or process."""

    def __init__(self, config: ReaderConfig) -> None:
        self._config = config
        self._analyzer = f"the analyzer at {config.results_url}"
        try:
            host = urlsplit(config.results_url).hostname or ""
            tls = ssl.create_default_context(cadata="\n".join(config.analyzer_authorities) or None)
        except (ssl.SSLError, TypeError, ValueError):
            raise InputError(
                "results_url must be https://HOST:PORT, and analyzer_authorities PEM certificates"
            ) from None
        # No handler for redirects, which would carry the token to another host.
        self._opener = OpenerDirector()
        for handler in (
            ProxyHandler({} if is_loopback(host) else None),
            HTTPSHandler(context=tls),
            HTTPDefaultErrorHandler(),
            HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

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
        check_name(name, "task")
        asked = {
            "round": round,
            "since": since.isoformat() if isinstance(since, datetime) else since,
        }
        query = urlencode({key: value for key, value in asked.items() if value is not None})
        give_up = time.monotonic() + (wait or 0)
        backoff = Backoff()
        while True:
            try:
                releases = list(self._fetch(name, f"releases.json?{query}", "releases")["releases"])
                if releases or not time.monotonic() < give_up:
                    return releases
            except UnavailableError:
                if not time.monotonic() < give_up:
                    raise
            backoff.fail(_LONGEST_POLL_SECONDS)
            time.sleep(max(min(backoff.until, give_up) - time.monotonic(), 0))

    def status(self, name: str) -> Status:
        """Return where a task stands, what its next release waits for, and its budget."""
        check_name(name, "task")
        return cast(Status, self._fetch(name, "status.json", "state"))

    def _fetch(self, name: str, resource: str, key: str) -> dict[str, Any]:
        """Get a JSON object about a task, which must have `key`."""
        url = f"{self._config.results_url.rstrip('/')}/tasks/{name}/{resource}"
        token, seconds = self._config.token, self._config.deadline_seconds
        request = Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
        deadline = time.monotonic() + seconds
        try:
            with self._opener.open(request, timeout=seconds) as response:
                body = self._read(response, deadline)
        except HTTPError as error:
            error.close()
            raise self._explain(error.code, name) from None
        except (OSError, HTTPException) as error:
            if isinstance(error, URLError) and isinstance(error.reason, ssl.CertificateError):
                raise InputError(
                    f"{self._analyzer} has a certificate that is not trusted "
                    f"({error.reason.verify_message}); check analyzer_authorities"
                ) from None
            raise UnavailableError(
                f"cannot reach {self._analyzer} in time; check results_url, and that the "
                "analyzer is running with results_listen set"
            ) from None
        with suppress(ValueError):
            if isinstance(document := json.loads(body), dict) and key in document:
                return document
        raise InputError(f"{self._analyzer} sent no {key}; check results_url")

    def _read(self, response: HTTPResponse, deadline: float) -> bytearray:
        """The socket's timeout is for each read, so a trickle needs a deadline as well."""
        body = bytearray()
        while piece := response.read1(MIB):
            body += piece
            if len(body) > _MAX_RESPONSE_BYTES:
                raise InputError("the releases exceed 2 GiB; ask for one round at a time")
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise ConnectionResetError
        return body

    def _explain(self, status: int, name: str) -> RRProtoError:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return DeniedError(
                f"{self._analyzer} does not accept this token: it is wrong or revoked. A reader "
                "gets one from `rrproto reader add`"
            )
        if status == HTTPStatus.NOT_FOUND:
            return UnknownTaskError(f"{self._analyzer} has no task {name!r}")
        if status == HTTPStatus.BAD_REQUEST:
            return InputError(
                "a round is a whole number from 0, and `since` a time such as 2026-01-05T00:00:00Z"
            )
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return UnavailableError(f"{self._analyzer} answered with status {status}")
        return InputError(f"{self._analyzer} answered with status {status}; check results_url")
