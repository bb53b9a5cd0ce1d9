"""The thread that sends uploads until the shuffler answers for them."""

import math
from collections import Counter

from rrproto_client.backend.lanes import Lane
from rrproto_client.backend.outbox import DamagedUploadError, Outbox, OutboxError, Stored
from rrproto_client.backend.queue import ReportQueue
from rrproto_client.backend.sealer import SEALER
from rrproto_client.backend.worker import Worker
from rrproto_client.backoff import Backoff
from rrproto_client.errors import BusyError, FailedCallError
from rrproto_client.sealed import SealedUpload
from rrproto_client.stats import Problems
from rrproto_client.transport import Transport

# The round was seen open, so only a replica whose clock lags can say otherwise, and not for long.
_NOT_OPEN_TRIES = 6


class Uploader(Worker):
    """Sends each lane's uploads in order, one at a time."""

    def __init__(
        self,
        transport: Transport,
        deadline_seconds: float,
        queue: ReportQueue,
        outbox: Outbox | None,
        problems: Problems,
    ) -> None:
        super().__init__("uploader", queue, problems)
        self._transport = transport
        self._deadline_seconds = deadline_seconds
        self._outbox = outbox

    def _due(self, lane: Lane) -> float:
        return lane.uploading.until if lane.uploads else math.inf

    def _backoff(self, lane: Lane) -> Backoff:
        return lane.uploading

    def _serve(self, lane: Lane) -> None:
        pending = lane.uploads[0]
        upload = pending.upload
        refused: Counter[str] = Counter()
        dropped: Counter[str] = Counter()
        try:
            # Rule 30: another process's upload is old by the wall clock alone, so it gets a try.
            is_untried = lane.route.kind == "recovered" and not lane.upload_failed
            if self._queue.is_expired(pending) and not is_untried:
                dropped["expired"] = upload.count
            elif isinstance(upload, SealedUpload):
                refused = self._send(lane, upload)
            elif self._outbox:
                refused = self._send(lane, self._outbox.read(upload))
        except DamagedUploadError as error:
            self._queue.count_outbox_error()
            self._problems.warn_once("dropped['outbox_damaged']", str(error))
            dropped["outbox_damaged"] = upload.count
        except Exception as error:
            lane.upload_failed = not isinstance(error, BusyError)
            if isinstance(error, OutboxError):
                self._queue.count_outbox_error()
            raise
        lane.upload_failed = False
        if self._outbox and isinstance(upload, Stored):
            self._outbox.remove(upload)
        self._queue.settle(lane, refused, dropped)

    def _send(self, lane: Lane, upload: SealedUpload) -> Counter[str]:
        # Rule 5: every try sends the same bytes, under the same upload id.
        refused = self._transport.upload(upload, self._deadline_seconds)
        self._note_answer()
        self._problems.end(SEALER)  # which may have nothing left to look up
        if refused["round_not_open"] == upload.count and lane.uploading.failures < _NOT_OPEN_TRIES:
            raise FailedCallError("the shuffler says that the round has not opened yet")
        for reason in refused:
            self._problems.warn_once(f"refused[{reason!r}]", f"reports were refused: {reason}")
        return refused
