"""One task and its reports, sealed once and sent to every deployment that is measured."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from multiprocessing import get_context

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.keywrap import aes_key_wrap

from rrproto.clock import now_ms
from rrproto.protocol.sealing import TAG_BYTES, report_bytes, seal
from rrproto.protocol.task import Promise, Schedule, Terms
from rrproto.protocol.wire import parse_task, serialize_task
from rrproto.questions.category import CategoryQuestion
from rrproto.questions.questionnaire import Questionnaire
from rrproto.randomizing.krr import KaryResponse
from rrproto.service.keys import Keys
from rrproto.v1.shuffler_pb2 import Contribution, UploadRequest
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.tasks.records import Notes
from rrproto_analyzer.tasks.revising import Plan, commit, propose_addition
from rrproto_analyzer.tasks.status import task_status
from rrproto_cli.local import LocalDeployment
from tests.services.processes import eventually

_VALUES = tuple(map(str, range(16)))
TERMS = Terms(
    "bench",
    Questionnaire(
        (CategoryQuestion(name="q", column="q", values=_VALUES, other=None),),
        (KaryResponse.for_epsilon(len(_VALUES), 4),),
    ),
    Promise(epsilon=12.0, delta=1e-6),
    Schedule(min_batch=100, rounds=3),
)
WARM_UP, MEASURED, NEXT = range(3)
# The same keys give the same task, and so let one set of reports serve every deployment.
_PRIVATE_KEYS = [bytes([number + 1]) * 32 for number in range(3)]
_PUBLIC_KEYS = [
    X25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw()
    for key in _PRIVATE_KEYS
]
TASK = parse_task(serialize_task(TERMS, _PUBLIC_KEYS))
_BLOCK = 10_000


@dataclass(frozen=True)
class _FixedKeys(Keys):
    pairs: Iterator[tuple[bytes, bytes]]

    def new_round_key(self) -> tuple[bytes, bytes]:
        public, private = next(self.pairs)
        return public, aes_key_wrap(self.wrapping_key, private)


def add_task(deployment: LocalDeployment) -> None:
    keys = Keys.load(AnalyzerConfig.load(deployment.analyzer_config))
    fixed = _FixedKeys(
        keys.identity, keys.wrapping_key, zip(_PUBLIC_KEYS, _PRIVATE_KEYS, strict=True)
    )
    db = deployment.analyzer_db
    commit(db, fixed, propose_addition(db, Plan(TERMS, Notes()), now_ms()), now_ms())
    eventually(lambda: task_status(deployment.analyzer_db, TERMS.name).state == "active")


def seal_reports(number: int, count: int) -> list[bytes]:
    blocks = -(-count // _BLOCK)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(chain.from_iterable(pool.map(_seal_block, [number] * blocks)))[:count]


def _seal_block(number: int) -> list[bytes]:
    answers = {"q": np.resize(np.array(_VALUES), _BLOCK)}
    return seal(TASK, number, TERMS.questionnaire.randomize(answers, _BLOCK, b""))


def noise(number: int, count: int, size: int) -> Iterator[bytes]:
    """Serialized uploads of random bytes. Opening those does all of a report's cryptography."""
    blank = Contribution(tag=b"?" * TAG_BYTES, sealed=b"?" * report_bytes(TERMS.questionnaire))
    # Messages that are joined merge, so no object need be made for each contribution.
    one = np.frombuffer(UploadRequest(contributions=[blank]).SerializeToString(), np.uint8)
    blanks, generator = np.flatnonzero(one == ord("?")), np.random.default_rng()
    for start in range(0, count, size):
        rows = np.tile(one, (min(size, count - start), 1))
        rows[:, blanks] = generator.integers(256, size=(len(rows), len(blanks)), dtype=np.uint8)
        request = UploadRequest(upload_id=os.urandom(16), task_id=TASK.id, round=number)
        yield request.SerializeToString() + rows.tobytes()


def uploads(number: int, reports: Iterator[bytes], size: int) -> Iterator[UploadRequest]:
    while some := list(islice(reports, size)):
        yield UploadRequest(
            upload_id=os.urandom(16),
            task_id=TASK.id,
            round=number,
            contributions=[Contribution(tag=os.urandom(16), sealed=report) for report in some],
        )
