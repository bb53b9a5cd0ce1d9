"""Sealing, and the byte strings that bind a report to its place. Nothing here can open one."""

import hmac
import struct

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from rrproto.protocol.identifiers import Sealed, Tag
from rrproto.protocol.task import Task
from rrproto.questions.questionnaire import Questionnaire, Randomized

ALGORITHMS = (hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
encrypt = hpke.Suite(*ALGORITHMS).encrypt
SEAL_OVERHEAD = 32 + 16  # the encapsulated key and the AEAD's authenticator
TAG_BYTES = 16
UPLOAD_ID_BYTES = 16


def round_label(task_id: bytes, round_number: int) -> bytes:
    """Name one round of one task in 36 bytes."""
    return task_id + struct.pack(">I", round_number)


def report_info(label: bytes, sub_batch: int) -> bytes:
    return b"rrproto/v1/report" + label + struct.pack(">I", sub_batch)


def outer_info(label: bytes) -> bytes:
    return b"rrproto/v1/outer" + label


def report_bytes(questionnaire: Questionnaire) -> int:
    """The length of every sealed report of a task."""
    return questionnaire.width + SEAL_OVERHEAD


def contribution_bytes(questionnaire: Questionnaire) -> int:
    """The length of all that one contributor sends, without the tag or an outer seal."""
    return questionnaire.sub_batches * report_bytes(questionnaire) + questionnaire.masked_bytes


def contributor_tag(secret: bytes, label: bytes, user_id: str) -> Tag:
    """Let the shuffler tell one user's reports from another's, within one round only."""
    digest = hmac.digest(secret, b"rrproto/v1/tag" + label + user_id.encode(), "sha256")
    return Tag(digest[:TAG_BYTES])


def seal(task: Task, round_number: int, randomized: Randomized) -> list[Sealed]:
    """Return each client's `Contribution.sealed`."""
    key = X25519PublicKey.from_public_bytes(task.round_keys[round_number])
    label = round_label(task.id, round_number)
    infos = [report_info(label, number) for number in range(task.terms.questionnaire.sub_batches)]
    return [
        Sealed(
            b"".join(
                encrypt(plaintext.tobytes(), key, info)
                for plaintext, info in zip(plaintexts, infos, strict=True)
            )
            + masked.tobytes()
        )
        for plaintexts, masked in zip(randomized.plaintexts, randomized.masked, strict=True)
    ]


def seal_outer(sealed: bytes, outer_key: bytes, label: bytes) -> bytes:
    """Hide a contribution from the backend that relays it."""
    return encrypt(sealed, X25519PublicKey.from_public_bytes(outer_key), outer_info(label))
