"""Sealing, and the byte strings that bind a report to its place. Nothing here can open one."""

import hmac
import struct

from rrproto.protocol.encryption import encrypt
from rrproto.protocol.identifiers import Sealed, Tag
from rrproto.protocol.task import Task
from rrproto.questions.questionnaire import Questionnaire, Randomized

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
    label = round_label(task.id, round_number)
    infos = [report_info(label, number) for number in range(task.terms.questionnaire.sub_batches)]
    messages = [
        (plaintext.tobytes(), info)
        for plaintexts in randomized.plaintexts
        for plaintext, info in zip(plaintexts, infos, strict=True)
    ]
    reports = encrypt(messages, task.round_keys[round_number])
    starts = range(0, len(reports), len(infos))
    return [
        Sealed(b"".join(reports[start : start + len(infos)]) + masked.tobytes())
        for start, masked in zip(starts, randomized.masked, strict=True)
    ]


def seal_outer(sealed: bytes, outer_key: bytes, label: bytes) -> bytes:
    """Hide a contribution from the backend that relays it."""
    return encrypt([(sealed, outer_info(label))], outer_key)[0]
