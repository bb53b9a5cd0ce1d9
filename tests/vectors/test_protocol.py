"""The committed vectors, against the product and the formulas of docs/reference/protocol.md."""

import hashlib
import hmac

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from rrproto.protection.slot_reports import slot_reports
from rrproto.protection.sums.frequencies import count_support
from rrproto.protocol.signing import verify_outer_key, verify_task
from rrproto.v1.device_pb2 import Invitation, RelayedContribution
from tests.protocol.libraries import each_library
from tests.vectors.files import committed
from tests.vectors.protocol import mechanism_of

VECTORS = committed("protocol")
ANALYZER, SHUFFLER = (
    bytes.fromhex(VECTORS[f"{role}_identity"]) for role in ("analyzer", "shuffler")
)
raw = bytes.fromhex
each_task = pytest.mark.parametrize("vector", VECTORS["tasks"], ids=lambda vector: vector["name"])


@each_library
@each_task
def test_the_protocol_pages_formulas_give_these_bytes(vector, library):
    task_id = hashlib.sha256(raw(vector["task"])).digest()
    label = task_id + vector["round"].to_bytes(4, "big")
    assert (task_id.hex(), label.hex()) == (vector["task_id"], vector["label"])
    Ed25519PublicKey.from_public_bytes(ANALYZER).verify(
        raw(vector["signature"]), b"rrproto/v1/task" + task_id
    )
    outer_key = X25519PrivateKey.from_private_bytes(raw(vector["test_outer_private_key"]))
    Ed25519PublicKey.from_public_bytes(SHUFFLER).verify(
        raw(vector["outer_key_signature"]),
        b"rrproto/v1/outer-key" + label + outer_key.public_key().public_bytes_raw(),
    )
    for user, tag in vector["tags"].items():
        message = b"rrproto/v1/tag" + label + user.encode()
        assert hmac.digest(raw(VECTORS["test_tag_secret"]), message, "sha256")[:16] == raw(tag)

    relayed = RelayedContribution.FromString(raw(vector["relayed_contribution"])).relayed
    outer_info = b"rrproto/v1/outer" + label
    (sealed,) = library.decrypt([relayed], outer_key.private_bytes_raw(), outer_info)
    assert sealed.hex() == "".join(report["sealed"] for report in vector["reports"])
    key = raw(vector["test_round_private_keys"][vector["round"]])
    for sub_batch, report in enumerate(vector["reports"]):
        info = b"rrproto/v1/report" + label + sub_batch.to_bytes(4, "big")
        assert info == raw(report["info"])
        assert library.decrypt([raw(report["sealed"])], key, info) == [raw(report["plaintext"])]


@each_task
def test_the_product_accepts_the_invitation_inputs_and_plaintexts(vector):
    invitation = Invitation.FromString(raw(vector["invitation"]))
    verify_outer_key(invitation.round, [SHUFFLER])
    questionnaire = verify_task(invitation.task, [ANALYZER]).terms.questionnaire
    for case in vector["inputs"]:
        columns = {name: [answer] for name, answer in case["answers"].items()}
        encoded = [question.encode(columns, 1).inputs[0] for question in questionnaire.questions]
        assert encoded == case["inputs"]
    streams = [
        lambda report=report: [np.frombuffer(raw(report["plaintext"]), np.uint8)[None]]
        for report in vector["reports"]
    ]
    assert all(slot.valid == 1 for slot in slot_reports(questionnaire, streams))


@pytest.mark.parametrize("vector", VECTORS["encodings"], ids=lambda vector: vector["report"])
def test_an_encoding_is_valid_and_counts_for_its_input_unless_it_is_a_lie(vector):
    mechanism = mechanism_of(vector["mechanism"], vector["parameters"])
    report = np.frombuffer(raw(vector["report"]), np.uint8)[None]
    assert report.shape == (1, mechanism.width) and mechanism.valid(report).all()
    is_lie = bool(vector["draws"].get("offset"))
    assert count_support(mechanism, [report])[vector["input"]] == (not is_lie)
