"""The thread that sends uploads until the shuffler answers for them."""

import math
from collections import Counter

from rrproto_client.backend.outbox import DamagedUploadError, Outbox, OutboxError, Stored
from rrproto_client.backend.queue import Backlog, Lane
from rrproto_client.backend.sealer import SEALER
from rrproto_client.backend.worker import Worker
from rrproto_client.backoff import Backoff
from rrproto_client.errors import FailedCallError
from rrproto_client.sealed import SealedUpload
from rrproto_client.stats import Problems
from rrproto_client.transport import Transport

# The round was seen open, so only a replica whose clock lags can say otherwise, and not for long.
_NOT_OPEN_TRIES = 6


class Uploader(Worker):
    """Every try sends the same bytes under the same upload id, so none is stored twice."""

    def __init__(
        self,
        transport: Transport,
        deadline_seconds: float,
        backlog: Backlog,
        outbox: Outbox | None,
        problems: Problems,
    ) -> None:
        super().__init__("uploader", backlog, problems)
        self._transport = transport
        self._deadline_seconds = deadline_seconds
        self._outbox = outbox

    def _due(self, lane: Lane) -> float:
        return lane.uploading.until if lane.uploads else math.inf

    def _backoff(self, lane: Lane) -> Backoff:
        return lane.uploading

    def _serve(self, lane: Lane) -> None:
        upload = lane.uploads[0].upload
        if isinstance(upload, SealedUpload):
            self._backlog.settle(lane, self._send(lane, upload), Counter())
        elif self._outbox:
            self._send_stored(lane, upload, self._outbox)

    def _send_stored(self, lane: Lane, stored: Stored, outbox: Outbox) -> None:
        refused: Counter[str] = Counter()
        dropped: Counter[str] = Counter()
        try:
            refused = self._send(lane, outbox.read(stored))
        except OutboxError as error:
            self._backlog.count_outbox_error()
            if not isinstance(error, DamagedUploadError):
                raise
            self._problems.warn_once("dropped['outbox_damaged']", str(error))
            dropped["outbox_damaged"] = stored.count
        outbox.remove(stored)
        self._backlog.settle(lane, refused, dropped)

    def _send(self, lane: Lane, upload: SealedUpload) -> Counter[str]:
        refused = self._transport.upload(upload, self._deadline_seconds)
        self._note_answer()
        self._problems.end(SEALER)  # which may have nothing left to look up
        if refused["round_not_open"] == upload.count and lane.uploading.failures < _NOT_OPEN_TRIES:
            raise FailedCallError("the shuffler says that the round has not opened yet")
        for reason in refused:
            self._problems.warn_once(f"refused[{reason!r}]", f"reports were refused: {reason}")
        return refused
