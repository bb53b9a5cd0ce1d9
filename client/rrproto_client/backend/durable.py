"""The client of a server that answers for what it is given. It is not part of the public SDK."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from rrproto.errors import InputError, RRProtoError
from rrproto_client.answers import Row, UserId, copy_row, user_id_text
from rrproto_client.backend.catalog import Current
from rrproto_client.backend.client import Client
from rrproto_client.backend.lanes import Route
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.recording.log import StoreError
from rrproto_client.backend.request_keys import FirstTry, RequestKeys
from rrproto_client.config import ClientConfig
from rrproto_client.errors import DeniedError, UnavailableError
from rrproto_client.events import event_json, to_json
from rrproto_client.policy import not_pinned
from rrproto_client.rounds import takes_summaries

_LOOK_UP_SECONDS = 3.0
_SEAL_SECONDS = 0.001  # several times what one takes


class ConflictError(RRProtoError):
    """A request is well formed, and still can never be carried out."""


class DurableClient(Client):
    """Each call takes a whole list or raises. Only UnavailableError and DeniedError can pass."""

    def __init__(self, config: ClientConfig) -> None:
        super().__init__(config)
        self._keys = RequestKeys(
            config.folder / (config.events or ""), lambda: self._pipeline().clock()
        )
        self._over_quota: dict[str, tuple[bytes, int]] = {}  # each name's latest such round
        if config.enabled:
            self._pipeline().start()  # which sends what an earlier process left in the outbox

    def report_durably(
        self, name: str, reports: Sequence[tuple[UserId, Row]], key: str | None = None
    ) -> None:
        """Return once every report is sealed, and at the shuffler or else in the outbox.

        After an UnavailableError, those that were already sealed are still sent. For a day, a
        call with the same key reports in no other round. Only one may be under way at a time.
        """
        route = self._route(name, None)
        answers = [RawAnswers.of(user_id_text(user), copy_row(row)) for user, row in reports]
        if not (self._enabled and answers):
            return
        digest = key and _digest(f"{name}/{key}")
        first = self._keys.first_try(digest) if digest else None
        if first and first.done:
            return
        current = self._open_round(name, len(answers))
        if first:
            route = _route_of(first, current)
        elif digest:
            self._keys.begin(digest, current.task.id, current.round.number)
        self._send(route, answers, current)
        if digest:
            self._keys.finish(digest)

    def record_durably(
        self, name: str, events: Sequence[tuple[UserId, Row | None]], key: str
    ) -> None:
        """Return once the events would survive a power cut. They are stored all or none.

        For a day at least, another call for the task with the same key changes nothing.
        """
        self._route(name, None)
        pairs = [f"{to_json(user_id_text(user))},{event_json(values)}" for user, values in events]
        if not (self._enabled and pairs):
            return
        self._check_takes_events(name)
        line = f'"{_digest(key)}",{",".join(pairs)}'
        try:
            self._pipeline().record(name, line, len(pairs), sync=True)
        except StoreError as error:
            raise UnavailableError(str(error)) from None

    def _open_round(self, name: str, count: int) -> Current:
        pipeline = self._pipeline()
        catalog = pipeline.catalog
        look_up = catalog.look_up_or_recall if self._config.outbox else catalog.look_up
        current = look_up(name, _LOOK_UP_SECONDS)
        self._policy.check_permanent_noise(current.task.terms)
        if count > (most := pipeline.queue.most_at_once(current.needs)):
            raise InputError(f"max_queued_mib holds {most:,} reports for {name!r}; send fewer")
        if current.round.opens_in_ms:
            raise UnavailableError(f"task {name!r} has not opened yet")
        return current

    def _send(self, route: Route, answers: Sequence[RawAnswers], current: Current) -> None:
        pipeline, name, terms = self._pipeline(), route.task, current.task.terms
        this_round = current.task.id, current.round.number
        # A second try is dropped as a repeat, which must not pass for being stored.
        if self._policy.needs_claims(terms) and self._over_quota.get(name) == this_round:
            raise _quota_error(name)
        refused = pipeline.queue.tally.refused
        spent_before = refused["quota_spent"]
        sealing = len(answers) * terms.questionnaire.sub_batches * _SEAL_SECONDS
        timeout = self._config.deadline_seconds + sealing
        # Rule 24: only what is on a disk is acknowledged.
        if pipeline.queue.add_and_wait(route, answers, current.needs, timeout):
            return
        if refused["quota_spent"] > spent_before:
            self._over_quota[name] = this_round
            raise _quota_error(name)
        causes = ["the reports are not all on a disk", *pipeline.problems.messages()]
        raise UnavailableError("; ".join(causes))

    def _check_takes_events(self, name: str) -> None:
        """Once a name is known, no event causes a call. In an outage events are taken unchecked."""
        if name not in self._policy.pins:
            raise ConflictError(not_pinned(name, "recording events"))
        catalog = self._pipeline().catalog
        if (known := catalog.last_known(name)) and takes_summaries(known.task):
            return
        with suppress(UnavailableError, DeniedError):
            if not takes_summaries(catalog.look_up_or_recall(name, _LOOK_UP_SECONDS).task):
                raise ConflictError(
                    f"task {name!r} needs an `aggregate` and a `period` to take events"
                )


def _route_of(first: FirstTry, current: Current) -> Route:
    """Only in the first try's round can the shuffler tell who has counted already.

    Once a later round has opened, the first try may have been sealed for either.
    """
    if first[:2] != (current.task.id, current.round.number):
        raise ConflictError(
            "the first try with this Idempotency-Key was cut off, and its round is over, so its "
            "reports may or may not have counted; under a new key they go to the present round"
        )
    return Route(current.task.terms.name, first.round, task_id=first.task_id)


def _quota_error(name: str) -> UnavailableError:
    return UnavailableError(f"this source's quota is spent for the present round of {name!r}")


def _digest(key: str) -> str:
    return sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
