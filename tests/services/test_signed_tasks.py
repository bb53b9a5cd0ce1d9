"""What a reader of a signed task refuses."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rrproto.errors import UntrustedTaskError
from rrproto.protocol.signing import sign_task, verify_task
from rrproto.protocol.wire import join_pieces, parse_task
from rrproto.service.database.signed_tasks import read_pieces
from rrproto.v1 import task_pb2
from tests.services.reports import make_terms

IDENTITY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PINNED = [IDENTITY.public_key().public_bytes_raw()]
TERMS = make_terms(rounds=2, period_ms=1_000, grace_ms=100, close_at=20, lifetime_ms=9_000)
KEYS = [b"a" * 32, b"b" * 32]


def test_a_task_comes_back_as_it_was_signed():
    task = verify_task(sign_task(TERMS, KEYS, IDENTITY), PINNED)
    assert (task.terms, list(task.round_keys)) == (TERMS, KEYS)


def test_a_swapped_round_key_breaks_the_signature():
    signed = sign_task(TERMS, KEYS, IDENTITY)
    signed.task = signed.task.replace(KEYS[1], b"c" * 32)
    with pytest.raises(UntrustedTaskError, match="wrong signature"):
        verify_task(signed, PINNED)


def test_the_shuffler_serves_the_analyzers_bytes_with_a_key_for_each_round(rig):
    task = rig.add_task(make_terms(rounds=5))
    served = join_pieces(read_pieces(rig.shuffler_db, task.id))
    assert served == rig.link.fetch_task(task.id)
    assert len(set(task.round_keys)) == 5


def truth_weight(message):
    parameters = message.questions[0].mechanism.parameters
    return next(each for each in parameters if each.name == "truth_weight").values


@pytest.mark.parametrize(
    "edit",
    [
        lambda task: setattr(task, "protocol_version", 2),
        lambda task: task.ClearField("suite"),
        lambda task: task.ClearField("ask"),
        lambda task: task.ClearField("round_keys"),
        lambda task: task.round_keys.append(KEYS[0]),
        lambda task: task.round_keys.append(b"short"),
        lambda task: setattr(task.promise, "epsilon", float("nan")),
        lambda task: setattr(task.promise, "honest_fraction", 1.5),
        lambda task: setattr(task.promise, "publish_epsilon", 1e-12),
        lambda task: setattr(task.schedule, "close_at", 5),
        lambda task: task.questions[0].ClearField("category"),
        lambda task: task.questions[0].category.values.pop(),
        lambda task: truth_weight(task).__setitem__(0, 0),
        lambda task: truth_weight(task).__setitem__(0, 2**32),
        lambda task: task.questions[0].mechanism.parameters.add(
            name="truth_weight", values=[2**31]
        ),
    ],
)
def test_a_malformed_task_is_refused_whoever_signed_it(edit):
    message = task_pb2.Task.FromString(sign_task(TERMS, KEYS, IDENTITY).task)
    edit(message)
    with pytest.raises(UntrustedTaskError, match="malformed"):
        parse_task(message.SerializeToString())
