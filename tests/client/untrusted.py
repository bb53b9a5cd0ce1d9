"""Ways to serve a task named "poll" that a client with a ceiling of 20 must refuse."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rrproto.protocol.signing import sign_task, task_id
from rrproto.v1 import task_pb2
from tests.client.scripted import terms_of


def foreign_signer(shuffler):
    shuffler.serve(analyzer=Ed25519PrivateKey.generate())


def edited(shuffler):
    task = shuffler.serve()
    task.signed.task = task.signed.task.replace(b"planted-red", b"planted-rad")
    task.id = task_id(task.signed)


def too_weak(shuffler):
    shuffler.serve(terms_of(local_epsilon=11, questions=2))


def another_name(shuffler):
    shuffler.tasks["poll"] = shuffler.serve(terms_of("other"))


def another_id(shuffler):
    shuffler.serve().id = bytes(32)


def round_without_key(shuffler):
    shuffler.serve().number = 3


def with_keys(*keys):
    def serve(shuffler):
        task = shuffler.serve()
        task.signed = sign_task(task.terms, keys, shuffler.analyzer)
        task.id = task_id(task.signed)

    return serve


def with_mechanism(name, **parameters):
    """A rightly signed task whose mechanism no planner would make."""

    def serve(shuffler):
        task = shuffler.serve()
        message = task_pb2.Task.FromString(task.signed.task)
        mechanism = message.questions[0].mechanism
        mechanism.Clear()
        mechanism.name = name
        for key, value in {"domain_size": 3, "truth_weight": 3 << 30, **parameters}.items():
            mechanism.parameters.add(name=key, values=value if type(value) is list else [value])
        task.signed.task = message.SerializeToString()
        task.id = task_id(task.signed)
        task.signed.signature = shuffler.analyzer.sign(b"rrproto/v1/task" + task.id)

    return serve


UNTRUSTED = [
    (foreign_signer, "not pinned"),
    (edited, "wrong signature"),
    (too_weak, "above this client's max_local_epsilon of 20"),
    (another_name, "another task"),
    (another_id, "another task"),
    (round_without_key, "no round 3"),
    (with_keys(b"short"), "malformed"),
    (with_keys(bytes(32)), "unusable round key"),
    (with_mechanism("krr", truth_weight=0), "malformed"),
    (with_mechanism("krr", truth_weight=1), "malformed"),
    (with_mechanism("krr", truth_weight=1 << 32), "malformed"),
    (with_mechanism("krr", truth_weight=[3 << 30, 1]), "malformed"),
    (with_mechanism("krr", domain_size=2), "malformed"),
    (with_mechanism("krr", surprise=1), "malformed"),
    (with_mechanism("affine_subset", prime=9, subset_size=2), "malformed"),
    (with_mechanism("identity"), "malformed"),
]
