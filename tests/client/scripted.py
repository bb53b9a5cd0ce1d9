"""A shuffler on real gRPC and TLS that misbehaves on request, and can open what it is sent."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from uuid import uuid4

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.planning.questions.registry import planner_for
from rrproto.protocol.pin import Pin
from rrproto.protocol.sealing import outer_info, report_bytes, report_info, round_label
from rrproto.protocol.signing import sign_outer_key, sign_task, task_id
from rrproto.protocol.task import Promise, Schedule, Terms
from rrproto.protocol.wire import split_pieces
from rrproto.questions.category import CategoryQuestion
from rrproto.questions.questionnaire import Questionnaire
from rrproto.questions.vector import VectorQuestion
from rrproto.randomizing.krr import KaryResponse
from rrproto.v1 import device_pb2, shuffler_pb2, shuffler_pb2_grpc
from rrproto_cli.setup.certificates import Authority, certificate_pem, key_pem, new_key
from rrproto_client import ClientConfig, Device
from tests.protocol.libraries import decrypt

TOKEN = "rrs_planted-token"
TAG_SECRET = b"planted tag secret, of 32 bytes."
COLOURS = ("planted-red", "planted-green", "planted-blue")
RED, GREEN, BLUE = ({"colour": colour} for colour in COLOURS)
# A lie has a chance of 1 in 10^8, so a test can tell which answer was sealed.
TRUTHFUL = 19.5


def terms_of(name="poll", *, local_epsilon=TRUTHFUL, values=COLOURS, questions=1, rounds=3):
    names = ["colour", *(f"colour{number}" for number in range(1, questions))]
    questionnaire = Questionnaire(
        tuple(
            CategoryQuestion(name=each, column=each, values=values, other=None) for each in names
        ),
        (KaryResponse.for_epsilon(len(values), local_epsilon),) * questions,
    )
    return terms_with(name, questionnaire, rounds)


def terms_with(name, questionnaire, rounds=3):
    promise = Promise(epsilon=questionnaire.local_epsilon * rounds + 1, delta=1e-6)
    return Terms(name, questionnaire, promise, Schedule(min_batch=2, rounds=rounds))


def vector_terms(dimension, mechanism="auto", *, secure=False):
    question = VectorQuestion(name="v", column="v", dimension=dimension, clip=1, secure=secure)
    local_epsilon = dimension if secure else 4
    mechanisms = (planner_for(question).candidates(local_epsilon, mechanism)[0],)
    return terms_with("poll", Questionnaire((question,), mechanisms))


def public(private_key):
    return private_key.public_key().public_bytes_raw()


def refusing(*reasons):
    """Refuse one contribution for each reason, and accept the rest."""

    def answer(request, context):
        return shuffler_pb2.UploadResponse(
            accepted=len(request.contributions) - len(reasons),
            refusals=[
                shuffler_pb2.Refusal(reason=reason, positions=[position])
                for position, reason in enumerate(reasons)
            ],
        )

    return answer


def eventually(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@contextmanager
def reserved_address():
    """A port that a server can bind, and that Linux gives to nobody else while it is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def pin_of(terms):
    """With room for revisions that cost a little more."""
    return replace(Pin.of_terms(terms, 1_000), epsilon=terms.promise.epsilon + 1)


class ServedTask:
    def __init__(self, terms, analyzer, shuffler):
        self.terms = terms
        self.keys = [X25519PrivateKey.generate() for _ in range(terms.schedule.rounds)]
        self.signed = sign_task(terms, list(map(public, self.keys)), analyzer)
        self.id = task_id(self.signed)
        self.outer_key = X25519PrivateKey.generate()
        self.number = self.opens_in_ms = 0
        self.earlier = []  # the rounds that are listed before its own
        self._shuffler = shuffler

    def round(self, number=None):
        number = self.number if number is None else number
        label = round_label(self.id, number)
        schedule, times = self.terms.schedule, {}
        if schedule.period and schedule.start_ms:
            start, end = (schedule.period.after(schedule.start_ms, number + n) for n in (0, 1))
            closes = schedule.grace.after(end)
            times = {"period_start_ms": start, "period_end_ms": end, "closes_at_ms": closes}
        return shuffler_pb2.Round(
            task_id=self.id,
            number=number,
            opens_in_ms=self.opens_in_ms,
            **times,
            outer_key=sign_outer_key(public(self.outer_key), label, self._shuffler),
        )

    def invitation(self):
        return device_pb2.Invitation(task=self.signed, round=self.round()).SerializeToString()

    def open(self, number, sealed=b"", relayed=b""):
        """Return the first question's randomized value."""
        label = round_label(self.id, number)
        sealed = sealed or decrypt(relayed, self.outer_key, outer_info(label))
        report = sealed[: report_bytes(self.terms.questionnaire)]
        return int.from_bytes(decrypt(report, self.keys[number], report_info(label, 0)))


class ScriptedShuffler(shuffler_pb2_grpc.ShufflerServiceServicer):
    """`before[method]` runs at the start of each such call, and may abort it or answer for it."""

    def __init__(self, address):
        self.analyzer, self.identity = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
        self.tasks, self.before = {}, {}
        self.calls = []  # (method, request, seconds to its deadline)
        self.stored = {}
        self.acknowledged = []  # how many reports each answer to an upload said were stored
        self.states = TemporaryDirectory()
        self._shipped = []  # the pins of devices that always ship the newest task files
        self.served, self.clock = {}, lambda: 0
        authority, key = Authority.create("shuffler"), new_key()
        self.authority = certificate_pem(authority.certificate).decode()
        self.key = key_pem(key)
        self.certificate = certificate_pem(authority.issue("shuffler", key, ["127.0.0.1"], 1))
        self.address = address
        self.start()

    def start(self):
        self._handlers = ThreadPoolExecutor(8)
        self._server = grpc.server(self._handlers)
        shuffler_pb2_grpc.add_ShufflerServiceServicer_to_server(self, self._server)
        credentials = grpc.ssl_server_credentials([(self.key, self.certificate)])
        self._server.add_secure_port(self.address, credentials)
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()
        self._handlers.shutdown()  # a cancelled call's handler may still be running

    def serve(self, terms=None, analyzer=None, opens_in_ms=0):
        task = ServedTask(terms or terms_of(), analyzer or self.analyzer, self.identity)
        task.opens_in_ms = opens_in_ms
        self.tasks[task.terms.name] = self.served[task.id] = task
        for pins in self._shipped:
            pins[task.terms.name] = pin_of(task.terms)
        return task

    def settings(self, **overrides):
        return {
            "source": "app",
            "store": "memory",
            "shuffler_address": self.address,
            "shuffler_authorities": [self.authority],
            "shuffler_identities": [public(self.identity).hex()],
            "analyzer_identities": [public(self.analyzer).hex()],
            "token": TOKEN,
            "tag_secret": TAG_SECRET.hex(),
            "max_local_epsilon": 1_000,
            "linger_seconds": 0.01,
            "close_seconds": 0.2,
            **overrides,
        }

    def config(self, **overrides):
        return ClientConfig(**self.settings(**overrides))

    def device(self, **overrides):
        """Without `tasks`, it pins whatever is served, so that a test meets its other checks."""
        newest = {each.terms.name: pin_of(each.terms) for each in self.tasks.values()}
        newest.setdefault("poll", pin_of(terms_of()))
        settings = {
            "analyzer_identities": [public(self.analyzer)],
            "shuffler_identities": [public(self.identity)],
            "max_local_epsilon": 20,
            "max_total_epsilon": 1_000,
            "state": f"{self.states.name}/{uuid4()}",
            "tasks": list(newest.values()),
            **overrides,
        }
        device = Device(**settings)
        if "tasks" not in overrides:
            self._shipped.append(device._policy.pins)
        return device

    def fail(self, method, code, details="planted details", cause=None):
        def abort(request, context):
            context.set_trailing_metadata([("rrproto-cause", cause)] if cause else [])
            context.abort(code, details)

        self.before[method] = abort

    def requests(self, method):
        return [request for called, request, _ in self.calls if called == method]

    def received(self, task):
        """Every stored report's round and value, in order of arrival."""
        return [
            (upload.round, task.open(upload.round, each.sealed, each.relayed))
            for upload in list(self.stored.values())
            if upload.task_id == task.id
            for each in upload.contributions
        ]

    def GetRound(self, request, context):  # noqa: N802
        if answer := self._begin("GetRound", request, context):
            return answer
        if request.task_name not in self.tasks:
            context.abort(grpc.StatusCode.NOT_FOUND, "")
        task = self.tasks[request.task_name]
        return shuffler_pb2.GetRoundResponse(
            round=task.round(), earlier=task.earlier, now_ms=self.clock()
        )

    def GetTask(self, request, context):  # noqa: N802
        self._begin("GetTask", request, context)
        task = next(
            each
            for each in (*self.tasks.values(), *self.served.values())
            if each.id == request.task_id
        )
        for piece in split_pieces(task.signed.SerializeToString()):
            yield shuffler_pb2.GetTaskResponse(piece=piece)

    def Upload(self, request, context):  # noqa: N802
        if not (answer := self._begin("Upload", request, context)):
            self.stored.setdefault(request.upload_id, request)
            answer = shuffler_pb2.UploadResponse(accepted=len(request.contributions))
        self.acknowledged.append(answer.accepted)
        return answer

    def Notify(self, request, context):  # noqa: N802
        return self._begin("Notify", request, context) or shuffler_pb2.NotifyResponse()

    def _begin(self, method, request, context):
        self.calls.append((method, request, context.time_remaining()))
        if dict(context.invocation_metadata())["authorization"] != f"Bearer {TOKEN}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "")
        return self.before.get(method, lambda *_: None)(request, context)
