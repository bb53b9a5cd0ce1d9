"""A device that randomizes and seals for itself, so that its backend never holds an answer."""

import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError
from pydantic import ValidationError
from pydantic_settings import SettingsError

from rrproto.errors import InputError, UntrustedTaskError
from rrproto.protocol.identifiers import Sealed, Tag, TaskId
from rrproto.protocol.limits import MAX_TASK_BYTES, MIB
from rrproto.protocol.sealing import round_label, seal_outer
from rrproto.protocol.signing import verify_outer_key
from rrproto.protocol.task import Task, check_name
from rrproto.v1 import device_pb2, shuffler_pb2, task_pb2
from rrproto_client.answers import Row, check_rows, copy_row, seal_rows, unknown_names
from rrproto_client.backend.raw_answers import plain_row
from rrproto_client.backoff import retry_until
from rrproto_client.config import DeviceConfig
from rrproto_client.errors import RefusedError, UnavailableError
from rrproto_client.policy import Policy, check_round
from rrproto_client.sealed import SealedUpload
from rrproto_client.stats import Problems
from rrproto_client.tokens import read_token
from rrproto_client.transport import Transport


class Device:
    """One person's device. It trusts nothing but the identities that it ships with.

    It draws one report for a round and gives the same bytes to whoever asks again. It stops once
    its reports' local epsilons would add up to more than `max_total_epsilon`. Both hold across
    restarts only with `state`, a file that it keeps them in, so it warns without one. The
    environment can tighten its policy, and never loosen it.

    With `strict`, for development, a bad answer or an unknown name raises. Otherwise a random valid
    answer takes a bad one's place, and `bad_answers` and `unknown_names` count such reports.
    """

    def __init__(
        self,
        *,
        analyzer_identities: Iterable[str | bytes],
        shuffler_identities: Iterable[str | bytes],
        max_total_epsilon: float,
        max_local_epsilon: float = 10,
        allow_secure_aggregation: bool = False,
        state: str | Path | None = None,
        strict: bool = False,
    ) -> None:
        from rrproto_client.device.memory import DeviceMemory  # a backend needs no sqlite3

        if not (0 < max_local_epsilon < math.inf and max_total_epsilon > 0):
            raise InputError("max_local_epsilon and max_total_epsilon must be numbers above 0")
        try:
            config = DeviceConfig(
                analyzer_identities=_identities(analyzer_identities),
                shuffler_identities=_identities(shuffler_identities),
                max_local_epsilon=float(max_local_epsilon),
                max_total_epsilon=float(max_total_epsilon),
                allow_secure_aggregation=bool(allow_secure_aggregation),
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"RRPROTO_{str(first['loc'][0]).upper()}: {first['msg']}") from None
        except SettingsError as error:
            raise InputError(f"{error}; a list in the environment is written in JSON") from None
        if state is None:
            warnings.warn(
                "this Device has no `state`, so each restart forgets what it has revealed: it can "
                "be made to report again and again, past max_total_epsilon, until its answer is "
                "known. Pass state= a file that is kept",
                stacklevel=2,
            )
        self.bad_answers = self.unknown_names = 0
        self._policy = Policy(
            config.analyzer_identities, config.max_local_epsilon, config.allow_secure_aggregation
        )
        self._shuffler_identities = config.shuffler_identities
        self._strict = strict
        self._problems = Problems()
        self._memory = DeviceMemory(
            None if state is None else Path(state).absolute(), config.max_total_epsilon
        )

    @property
    def spent_epsilon(self) -> float:
        """The sum of the local epsilons of all its reports, apart from secure aggregation."""
        return self._memory.spent()

    def seal(self, name: str, invitation: bytes, answers: Row) -> bytes:
        """Turn `Client.invitation` into the bytes for `Client.relay`, with no network.

        Raises an RRProtoError for an invitation that it does not trust or cannot afford.
        """
        try:
            if len(invitation) > MAX_TASK_BYTES + MIB:
                raise DecodeError
            invited = device_pb2.Invitation.FromString(invitation)
        except DecodeError:
            raise UntrustedTaskError("these bytes are not an Invitation") from None
        return device_pb2.RelayedContribution(
            task_id=invited.round.task_id,
            round=invited.round.number,
            relayed=self._report(name, invited.task, invited.round, answers),
        ).SerializeToString()

    def upload(
        self,
        name: str,
        token: str,
        answers: Row,
        *,
        shuffler_address: str,
        shuffler_authorities: Sequence[str] = (),
        timeout: float = 30,
    ) -> None:
        """Report straight to the shuffler with `Client.device_token`, and return once it has it.

        Raises an RRProtoError otherwise. After an UnavailableError, call it again later.
        """
        check_name(name, "task")
        if isinstance(shuffler_authorities, str):
            raise InputError("shuffler_authorities is a list of PEM texts")
        task_id, round_number = read_token(token)

        def attempt(seconds: float) -> None:
            relayed = self._memory.recall(task_id, round_number)
            if relayed is None:
                current = transport.get_round(name, seconds)
                if (current.task_id, current.number) != (task_id, round_number):
                    raise RefusedError("the token's round is over; ask the backend for a new one")
                signed = transport.get_task(name, task_id, seconds)
                relayed = self._report(name, signed, current, answers)
            upload = SealedUpload.of(task_id, round_number)
            upload.add_relayed(Tag(b""), Sealed(relayed))  # the token has the tag
            for reason in transport.upload(upload, seconds):
                kind = UnavailableError if reason == "round_not_open" else RefusedError
                raise kind(f"the shuffler refused the report: {reason}")

        with closing(Transport(shuffler_address, shuffler_authorities, token)) as transport:
            retry_until(timeout, attempt)

    def _report(
        self, name: str, signed: task_pb2.SignedTask, current: shuffler_pb2.Round, answers: Row
    ) -> bytes:
        """Return the round's one report. It has the outer seal whichever way it travels."""
        task = self._policy.accept(signed, name, TaskId(current.task_id))
        check_round(task, current.number)
        outer_key = verify_outer_key(current, self._shuffler_identities)
        questionnaire = task.terms.questionnaire
        row = copy_row(answers)
        if self._strict:
            check_rows(questionnaire.questions, [row])
        row = plain_row(row)
        # The opt-in to secure aggregation stands in for both limits.
        cost = 0 if questionnaire.masked_bytes else questionnaire.local_epsilon
        draw = partial(self._draw, task, current.number, outer_key, row)
        return self._memory.recall_or_draw(task.id, current.number, cost, draw)

    def _draw(self, task: Task, round_number: int, outer_key: bytes, row: Row) -> bytes:
        (sealed,), bad = seal_rows(task, round_number, [row])
        self.bad_answers += bad
        terms = task.terms
        unknown, messages = unknown_names(terms.name, terms.questionnaire.questions, [row])
        self.unknown_names += unknown
        self._problems.warn_of_names(messages, "of the Device")
        try:
            return seal_outer(sealed, outer_key, round_label(task.id, round_number))
        except ValueError:  # such as a point of small order
            raise UntrustedTaskError("the round's outer key is unusable") from None


def _identities(given: Iterable[str | bytes]) -> tuple[bytes, ...]:
    try:
        keys = tuple(bytes.fromhex(key) if isinstance(key, str) else key for key in given)
        if keys and all(len(key) == 32 for key in keys):
            return keys
    except (TypeError, ValueError):
        pass
    raise InputError("identities are a list of one or more public keys, of 64 hex digits each")
