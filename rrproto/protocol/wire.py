"""Tasks to and from the bytes that are signed and streamed."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from rrproto.errors import InputError, UntrustedTaskError
from rrproto.mechanisms.base import Mechanism
from rrproto.mechanisms.registry import build_mechanism
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.limits import MAX_QUESTIONS, MAX_TASK_BYTES, MIB
from rrproto.protocol.task import Promise, Schedule, Task, Terms
from rrproto.questions.base import Breakdown, Question
from rrproto.questions.questionnaire import Ask, Questionnaire
from rrproto.questions.registry import QUESTION_TYPES
from rrproto.v1 import task_pb2

PROTOCOL_VERSION = 1
_SUITE = task_pb2.SUITE_X25519_HKDF_SHA256_AES_128_GCM
_ASKS: dict[int, Ask] = {task_pb2.ASK_ONE: "one", task_pb2.ASK_ALL: "all"}


def split_pieces(signed: bytes) -> Iterator[bytes]:
    """Split a serialized SignedTask, which may exceed one gRPC message."""
    return (signed[start : start + MIB] for start in range(0, len(signed), MIB))


def join_pieces(pieces: Iterable[bytes]) -> task_pb2.SignedTask:
    """Undo `split_pieces`, reading no further than the limit. Raises UntrustedTaskError."""
    joined = bytearray()
    for piece in pieces:
        joined += piece
        if len(joined) > MAX_TASK_BYTES:
            raise UntrustedTaskError(f"the task is larger than {MAX_TASK_BYTES // MIB} MiB")
    try:
        return task_pb2.SignedTask.FromString(bytes(joined))
    except DecodeError:
        raise UntrustedTaskError("the task is not a SignedTask message") from None


def serialize_task(terms: Terms, round_keys: Sequence[bytes]) -> bytes:
    questionnaire, promise, schedule = terms.questionnaire, terms.promise, terms.schedule
    return task_pb2.Task(
        protocol_version=PROTOCOL_VERSION,
        name=terms.name,
        questions=map(_question_message, questionnaire.questions, questionnaire.mechanisms),
        ask=task_pb2.ASK_ONE if questionnaire.picks else task_pb2.ASK_ALL,
        promise=task_pb2.Promise(
            epsilon=promise.epsilon,
            delta=promise.delta,
            budget=promise.budget,
            honest_fraction=promise.honest_fraction,
            sample_weight=promise.sample_weight,
            publish_epsilon=promise.publish_epsilon or 0,
        ),
        schedule=task_pb2.Schedule(
            min_batch=schedule.min_batch,
            close_at=schedule.close_at or 0,
            start_ms=schedule.start_ms or 0,
            period_ms=schedule.period_ms or 0,
            grace_ms=schedule.grace_ms,
            expires_at_ms=schedule.expires_at_ms,  # type: ignore[arg-type]  # None leaves it unset
            lifetime_ms=schedule.lifetime_ms,  # type: ignore[arg-type]
        ),
        suite=_SUITE,
        round_keys=round_keys,
    ).SerializeToString()


def parse_task(task_bytes: bytes) -> Task:
    """Validate every field of bytes whose signature was checked. Raises UntrustedTaskError."""
    try:
        message = task_pb2.Task.FromString(task_bytes)
        terms = _terms(message)
    except DecodeError:
        raise UntrustedTaskError("the task is malformed: it is not a Task message") from None
    except InputError as error:
        raise UntrustedTaskError(f"the task is malformed: {error}") from None
    return Task(TaskId(hashlib.sha256(task_bytes).digest()), terms, tuple(message.round_keys))


def _terms(message: task_pb2.Task) -> Terms:
    if message.protocol_version != PROTOCOL_VERSION or message.suite != _SUITE:
        raise InputError("its protocol version or cipher suite is unknown; upgrade rrproto")
    if message.ask not in _ASKS:
        raise InputError("it does not say how many questions a client answers")
    if len(message.questions) > MAX_QUESTIONS:
        raise InputError(f"a task has at most {MAX_QUESTIONS} questions")
    promise, schedule, keys = message.promise, message.schedule, message.round_keys
    terms = Terms(
        message.name,
        Questionnaire(
            tuple(_question(question) for question in message.questions),
            tuple(_mechanism(question.mechanism) for question in message.questions),
            _ASKS[message.ask],
        ),
        Promise(
            epsilon=promise.epsilon,
            delta=promise.delta,
            budget=promise.budget,
            honest_fraction=promise.honest_fraction,
            sample_weight=promise.sample_weight,
            publish_epsilon=promise.publish_epsilon or None,
        ),
        Schedule(
            min_batch=schedule.min_batch,
            rounds=len(keys),
            close_at=schedule.close_at or None,
            start_ms=schedule.start_ms or None,
            period_ms=schedule.period_ms or None,
            grace_ms=schedule.grace_ms,
            expires_at_ms=schedule.expires_at_ms or None,
            lifetime_ms=schedule.lifetime_ms or None,
        ),
    )
    # Rule 7: the signed task holds one key for each round, so every client gets the same one.
    if any(len(key) != 32 for key in keys) or len(set(keys)) < len(keys):
        raise InputError("each round needs a 32-byte key of its own")
    return terms


def _question_message(question: Question, mechanism: Mechanism) -> task_pb2.Question:
    typed: dict[str, Any] = {question.type: question.to_wire()}
    return task_pb2.Question(
        name=question.name,
        column=question.column,
        optional=question.optional,
        by=[task_pb2.Breakdown(name=by.name, values=by.values) for by in question.by],
        mechanism=task_pb2.Mechanism(
            name=mechanism.name,
            parameters=[
                task_pb2.Parameter(name=name, values=values)
                for name, values in mechanism.parameters.items()
            ],
        ),
        **typed,
    )


def _question(message: task_pb2.Question) -> Question:
    kind = message.WhichOneof("type")
    if kind is None or kind not in QUESTION_TYPES:
        raise InputError("a question's type is unknown; upgrade rrproto")
    return QUESTION_TYPES[kind].from_wire(
        getattr(message, kind),
        name=message.name,
        column=message.column,
        optional=message.optional,
        by=tuple(Breakdown(by.name, tuple(by.values)) for by in message.by),
    )


def _mechanism(message: task_pb2.Mechanism) -> Mechanism:
    parameters = {parameter.name: tuple(parameter.values) for parameter in message.parameters}
    if len(parameters) < len(message.parameters):
        raise InputError("a mechanism has a parameter twice")
    # Rule 3: whoever reads a task rebuilds its mechanisms, which validates every parameter.
    return build_mechanism(message.name, parameters)
