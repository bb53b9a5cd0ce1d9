"""The client of a server that answers for what it is given. It is not part of the public SDK."""

from collections.abc import Sequence
from hashlib import sha256

from rrproto_client.answers import Row, UserId, copy_row, user_id_text
from rrproto_client.backend.client import Client
from rrproto_client.backend.raw_answers import RawAnswers
from rrproto_client.backend.recording.log import StoreError
from rrproto_client.errors import UnavailableError
from rrproto_client.events import event_json, to_json


class DurableClient(Client):
    """Each call takes a whole list or raises: InputError for good, UnavailableError for now."""

    def report_durably(
        self, name: str, reports: Sequence[tuple[UserId, Row]], timeout: float = 10
    ) -> None:
        """Return once every report is sealed, and in the outbox or at the shuffler.

        After an UnavailableError, those that were already sealed are still sent.
        """
        route = self._route(name, None)
        answers = [RawAnswers.of(user_id_text(user), copy_row(row)) for user, row in reports]
        if not (self._enabled and answers):
            return
        pipeline = self._pipeline()
        known = pipeline.catalog.last_known(name) or self._look_up_or_recall(name, timeout)
        pipeline.start()
        # Rule 24: only what is on a disk is acknowledged.
        if not pipeline.queue.add_and_wait(route, answers, known.needs, timeout):
            causes = ["the reports are not all on a disk", *pipeline.problems.messages()]
            raise UnavailableError("; ".join(causes))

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
        digest = sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        try:
            self._pipeline().record(name, f'"{digest}",{",".join(pairs)}', len(pairs), sync=True)
        except StoreError as error:
            raise UnavailableError(str(error)) from None
