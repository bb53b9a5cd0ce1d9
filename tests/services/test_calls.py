"""Both services over real gRPC: who may call what, and a client written from the protocol page."""

import hashlib
import hmac
import json
import os
import struct
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import jwt
import pyhpke
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from rrproto.accounting.budgets import Budget
from rrproto.clock import now_ms
from rrproto.protocol.sealing import round_label, seal_outer
from rrproto.protocol.signing import verify_outer_key
from rrproto.service.database.ledger import add_budget, balances
from rrproto.v1 import analyzer_pb2, task_pb2
from rrproto.v1 import shuffler_pb2 as pb
from rrproto.v1.analyzer_pb2_grpc import AnalyzerServiceStub
from rrproto_analyzer.results.releases import read_releases
from rrproto_cli.local import free_address
from rrproto_cli.setup import certificates
from rrproto_shuffler.analyzer_client import AnalyzerAwayError, AnalyzerClient, RefusedBatchError
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.ingest.sources import add_source, revoke_source, set_budgets
from rrproto_shuffler.schema import rounds
from rrproto_shuffler.status import read_status
from tests.services.processes import (
    DEADLINE,
    Backend,
    add_task,
    analyzer_channel,
    eventually,
    status_of,
)
from tests.services.reports import counted, make_terms, refusals, seal_values, tag_of, upload_of


def counters(deployment):
    return Counter(read_status(deployment.shuffler_db, now_ms())["counters"])


def release_of(deployment, task):
    deployment.close_round(task.terms.name)
    return deployment.wait_for_release(task.terms.name)


def test_a_report_sealed_by_pyhpke_from_the_protocol_page_is_counted(deployment, backend):
    terms = add_task(deployment, make_terms("foreign", values=300)).terms
    current = backend.call("GetRound", pb.GetRoundRequest(task_name="foreign")).round
    pieces = backend.call("GetTask", pb.GetTaskRequest(task_id=current.task_id))
    signed = task_pb2.SignedTask.FromString(b"".join(each.piece for each in pieces))
    task_id = hashlib.sha256(signed.task).digest()
    assert task_id == current.task_id
    assert signed.identity.hex() in backend.config["analyzer_identities"]
    identity = Ed25519PublicKey.from_public_bytes(signed.identity)
    identity.verify(signed.signature, b"rrproto/v1/task" + task_id)

    suite = pyhpke.CipherSuite.new(
        pyhpke.KEMId.DHKEM_X25519_HKDF_SHA256, pyhpke.KDFId.HKDF_SHA256, pyhpke.AEADId.AES128_GCM
    )
    round_key = task_pb2.Task.FromString(signed.task).round_keys[current.number]
    label = task_id + struct.pack(">I", current.number)
    upload = pb.UploadRequest(upload_id=os.urandom(16), task_id=task_id, round=current.number)
    for value in range(250, 262):
        enc, sender = suite.create_sender_context(
            suite.kem.deserialize_public_key(round_key),
            info=b"rrproto/v1/report" + label + struct.pack(">I", 0),
        )
        tag = hmac.digest(bytes(32), b"rrproto/v1/tag" + label + b"%d" % value, "sha256")[:16]
        upload.contributions.add(tag=tag, sealed=enc + sender.seal(struct.pack(">H", value)))
    assert backend.upload(upload).accepted == 12
    deployment.close_round("foreign")
    assert counted(deployment.wait_for_release("foreign"), terms) == Counter(range(250, 262))


def test_uploads_that_race_the_close_are_counted_or_refused_on_any_replica(deployment, backend):
    task = add_task(deployment, make_terms("race", values=2_000, close_at=200))
    shuffler, analyzer = deployment.add_replica("shuffler"), deployment.add_replica("analyzer")
    backends = [backend, Backend(deployment, deployment.address(shuffler))]
    uploads = [upload_of(task, 0, [user]) for user in range(2_000)]

    def send_until_closed(lane):
        accepted = []
        for user in range(lane, 2_000, 8):
            answer = backends[lane % 2].upload(uploads[user])
            if not answer.accepted:
                assert refusals(answer) == {"ROUND_CLOSED": [0]}
                break
            assert backends[1 - lane % 2].upload(uploads[user]).accepted == 1
            accepted.append(user)
        return accepted

    with ThreadPoolExecutor(8) as pool:
        accepted = [user for lane in pool.map(send_until_closed, range(8)) for user in lane]
    assert counted(deployment.wait_for_release("race"), task.terms) == Counter(accepted)
    assert [deployment.stop(shuffler), deployment.stop(analyzer)] == [0, 0]
    for name in (shuffler, analyzer):
        events = [json.loads(line)["event"] for line in deployment.log(name).splitlines()]
        assert "stopping" in events and events[-1] == "stopped"


def test_thirty_rounds_on_a_short_period_leave_the_ledgers_agreeing(deployment, backend):
    task = add_task(deployment, make_terms("daily", rounds=30, period_ms=100))
    for number in range(30):
        upload = upload_of(task, number, range(number, number + 10))
        eventually(lambda upload=upload: backend.upload(upload).accepted)
    eventually(lambda: len(read_releases(deployment.analyzer_db, "daily")) == 30)
    for number, release in enumerate(read_releases(deployment.analyzer_db, "daily")):
        assert release["round"] == number
        assert counted(release, task.terms) == Counter(range(number, number + 10))
    ours, theirs = (
        [entry for entry in balances(db)[0].charges if entry.task_id == task.id]
        for db in (deployment.analyzer_db, deployment.shuffler_db)
    )
    assert ours == theirs and (ours[0].state, ours[0].rounds_cut) == ("final", 30)


def test_a_wrong_or_revoked_token_is_refused_and_counted(deployment, backend):
    task = add_task(deployment, make_terms("tokens"))
    token = add_source(deployment.shuffler_db, "brief")
    assert backend.upload(upload_of(task, 0, [0]), token=token).accepted == 1
    revoke_source(deployment.shuffler_db, "brief")
    before = counters(deployment)["refused_wrong_token"]
    calls = [
        lambda: backend.upload(upload_of(task, 0, [1]), token=token),
        lambda: backend.upload(upload_of(task, 0, [1]), token="rrs_guess"),
        lambda: backend.call("GetRound", pb.GetRoundRequest(task_name="tokens"), token="guess"),
        lambda: list(backend.call("GetTask", pb.GetTaskRequest(task_id=task.id), token="guess")),
        lambda: backend.stub.Upload(upload_of(task, 0, [1]), timeout=DEADLINE),
    ]
    assert [status_of(call) for call in calls] == [StatusCode.UNAUTHENTICATED] * 5
    eventually(lambda: counters(deployment)["refused_wrong_token"] == before + 5)


def test_a_source_sees_only_the_tasks_of_its_own_budget(deployment, backend):
    task = add_task(deployment, make_terms("private"))
    add_budget(deployment.shuffler_db, "staff", Budget(1.0, 1e-6))
    token = add_source(deployment.shuffler_db, "intranet", budget="staff")
    calls = [
        lambda: backend.call("GetRound", pb.GetRoundRequest(task_name="private"), token=token),
        lambda: list(backend.call("GetTask", pb.GetTaskRequest(task_id=task.id), token=token)),
    ]
    for call in calls:
        with pytest.raises(
            grpc.RpcError, match=r"budget .+default.+ is bound to .+staff"
        ) as raised:
            call()
        assert raised.value.code() == StatusCode.NOT_FOUND
    set_budgets(deployment.shuffler_db, "intranet", ["staff", "default"])
    eventually(lambda: status_of(calls[0]) == StatusCode.OK)
    assert backend.upload(upload_of(task, 0, [0]), token=token).accepted == 1
    set_budgets(deployment.shuffler_db, "intranet", ["staff"])
    eventually(lambda: status_of(calls[0]) == StatusCode.NOT_FOUND)
    assert refusals(backend.upload(upload_of(task, 0, [1]), token=token)) == {"WRONG_BUDGET": [0]}


def test_only_the_shufflers_certificate_can_call_the_analyzer(deployment):
    def status_with(*pair):
        with analyzer_channel(deployment, *pair) as channel:
            stub = AnalyzerServiceStub(channel)
            calls = [
                lambda: stub.Sync(analyzer_pb2.SyncRequest(), timeout=DEADLINE),
                lambda: list(stub.FetchTask(analyzer_pb2.FetchTaskRequest(), timeout=DEADLINE)),
                lambda: stub.Deliver(analyzer_pb2.DeliverRequest(), timeout=DEADLINE),
                lambda: stub.Finish(analyzer_pb2.FinishRequest(), timeout=DEADLINE),
            ]
            return set(map(status_of, calls))

    def issued_by(authority, name):
        key = certificates.new_key()
        certificate = authority.issue("shuffler", key, [name], 1)
        return certificates.key_pem(key), certificates.certificate_pem(certificate)

    real = certificates.Authority.load(deployment.shuffler_config.parent / "authority.pem")
    forged = certificates.Authority.create("shuffler")
    assert status_with() == {StatusCode.OK, StatusCode.NOT_FOUND}
    assert status_with(b"", b"") == {StatusCode.UNAVAILABLE}
    assert status_with(*issued_by(forged, "rrproto-shuffler")) == {StatusCode.UNAVAILABLE}
    assert status_with(*issued_by(real, "payroll.example")) == {StatusCode.PERMISSION_DENIED}


def test_both_services_speak_only_tls_and_offer_health_and_reflection(deployment, backend):
    request = health_pb2.HealthCheckRequest()
    for role, channel in [
        ("shuffler", backend.channel),
        ("analyzer", analyzer_channel(deployment)),
    ]:
        assert deployment.address(role).startswith("127.0.0.1:")
        answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=DEADLINE)
        assert answer.status == answer.SERVING
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
        assert [name for name in services if name.startswith("rrproto")] == [
            f"rrproto.v1.{role.title()}Service"
        ]
        with grpc.insecure_channel(deployment.address(role)) as plain:
            check = health_pb2_grpc.HealthStub(plain).Check
            assert status_of(lambda check=check: check(request, timeout=5)) != StatusCode.OK


def test_a_second_server_on_the_same_port_fails_and_says_so(deployment):
    command = ["-m", "rrproto_cli", "shuffler", "serve", "--config", deployment.shuffler_config]
    second = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, timeout=DEADLINE
    )
    (message,) = second.stderr.splitlines()
    assert second.returncode == 2
    assert deployment.address("shuffler") in message and "already in use" in message


def test_a_task_and_a_batch_may_pass_the_size_of_one_message(deployment, backend):
    task = add_task(deployment, make_terms("large", values=600_000))
    pieces = list(backend.call("GetTask", pb.GetTaskRequest(task_id=task.id)))
    assert sum(len(each.piece) for each in pieces) > 4 << 20
    for start in range(0, 90_000, 10_000):
        # A point of small order is refused before the costly part of opening.
        noise = [bytes(32) + os.urandom(19) for _ in range(10_000)]
        backend.upload(upload_of(task, 0, range(start, start + 10_000), sealed=noise))
    release = release_of(deployment, task)
    assert (release["state"], release["reports"], release["invalid"]) == (
        "withheld",
        90_000,
        90_000,
    )


def test_a_relayed_contribution_counts_once_and_garbage_spoils_nothing(deployment, backend):
    task = add_task(deployment, make_terms("relayed"))
    current = backend.call("GetRound", pb.GetRoundRequest(task_name="relayed")).round
    key = verify_outer_key(current, list(map(bytes.fromhex, backend.config["shuffler_identities"])))
    upload = upload_of(task, 0, range(16))
    inner = [each.sealed for each in upload.contributions]
    for each in upload.contributions[2:]:
        each.relayed = seal_outer(each.sealed, key, round_label(task.id, 0))
    upload.contributions[10].relayed = os.urandom(49 + 48)
    upload.contributions[11].relayed = seal_outer(inner[11], key, round_label(task.id, 1))
    upload.contributions[12].relayed = bytes(10_000)
    upload.contributions[13].relayed = b""
    upload.contributions[14].relayed = upload.contributions[2].relayed
    upload.contributions[15].relayed = seal_outer(inner[3], key, round_label(task.id, 0))
    before = counters(deployment)["dropped_copies"]
    answer = backend.upload(upload)
    assert refusals(answer) == {"BAD_OUTER_SEAL": [10, 11], "WRONG_LENGTH": [12, 13]}
    assert counted(release_of(deployment, task), task.terms) == Counter(range(10))
    assert backend.upload(upload) == answer
    eventually(lambda: counters(deployment)["dropped_copies"] == before + 2)


@pytest.fixture(scope="module")
def direct(deployment, backend):
    task = add_task(deployment, make_terms("direct", rounds=2))
    real_key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(backend.config["device_key"]))

    def mint(user, key=real_key, algorithm="EdDSA", **changes):
        claims = {
            "iss": backend.config["source"],
            "aud": "rrproto-shuffler",
            "exp": int(time.time()) + 600,
            "task": task.id.hex(),
            "round": 0,
            "tag": tag_of(task, 0, user).hex(),
            "jti": os.urandom(16).hex(),
            **changes,
        }
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)

    return task, mint


@pytest.mark.parametrize(
    ("changes", "counter"),
    [
        ({"exp": 1}, "refused_expired_jwt"),
        ({"aud": "another"}, "refused_wrong_audience"),
        ({"key": Ed25519PrivateKey.generate()}, "refused_invalid_jwt"),
        ({"key": None, "algorithm": "none"}, "refused_invalid_jwt"),
        ({"iss": "stranger"}, "refused_invalid_jwt"),
        ({"exp": None}, "refused_invalid_jwt"),
        ({"exp": 2**40}, "refused_future_jwt"),
        ({"tag": "00"}, "refused_invalid_jwt"),
        ({"round": 1}, "refused_outside_jwt"),
        ({"task": "00" * 32}, "refused_outside_jwt"),
        ({"tag": "00" * 16}, "refused_outside_jwt"),
    ],
)
def test_a_bad_jwt_is_refused_and_counted(deployment, backend, direct, changes, counter):
    task, mint = direct
    before = counters(deployment)[counter]
    status = status_of(lambda: backend.upload(upload_of(task, 0, [60]), token=mint(60, **changes)))
    outside = counter == "refused_outside_jwt"
    assert status == (StatusCode.PERMISSION_DENIED if outside else StatusCode.UNAUTHENTICATED)
    eventually(lambda: counters(deployment)[counter] == before + 1)


def test_a_device_stores_one_contribution_and_its_user_counts_once(deployment, backend, direct):
    task, mint = direct

    def send(token, *values):
        upload = pb.UploadRequest(task_id=task.id)
        upload.contributions.extend(pb.Contribution(sealed=s) for s in seal_values(task, 0, values))
        return backend.upload(upload, token=token)

    token = mint(0)
    assert status_of(lambda: send(token, 50, 51)) == StatusCode.PERMISSION_DENIED
    assert send(token, 0).accepted == send(token, 52).accepted == 1
    backend.upload(upload_of(task, 0, range(10), values=[53, *range(1, 10)]))
    send(mint(1), 54)
    shown = next(
        each
        for each in read_status(deployment.shuffler_db, now_ms())["tasks"]
        if each["name"] == "direct"
    )
    assert shown["rounds"][0]["received"] == 12
    assert counted(release_of(deployment, task), task.terms) == Counter(range(10))


@pytest.mark.parametrize(("offset", "words"), [(-86_400, "is slow"), (86_400, "is fast")])
def test_a_token_from_a_backend_whose_clock_is_off_names_that_clock(backend, direct, offset, words):
    task, mint = direct
    with pytest.raises(grpc.RpcError, match=words):
        backend.upload(upload_of(task, 0, [60]), token=mint(60, exp=int(time.time()) + offset))


def test_replaying_a_devices_token_does_not_use_up_its_sources_rate(deployment, backend, direct):
    task, key = add_task(deployment, make_terms("replayed")), Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    add_source(deployment.shuffler_db, "phones", rate=0.001, device_key=public)

    def send(token):
        upload = upload_of(task, 0, [0])
        upload.contributions[0].ClearField("tag")
        return status_of(lambda: backend.upload(upload, token=token))

    first, second = (direct[1](user, key, iss="phones", task=task.id.hex()) for user in (0, 1))
    # The rate has room for one charge, so a replay that was charged would be refused.
    assert [send(first) for _ in range(5)] == [StatusCode.OK] * 5
    assert send(second) == StatusCode.RESOURCE_EXHAUSTED


def test_a_wrong_key_file_is_the_shufflers_fault_and_not_the_uploads(deployment, backend):
    task = add_task(deployment, make_terms("rekeyed"))
    key = backend.call("GetRound", pb.GetRoundRequest(task_name="rekeyed")).round.outer_key
    upload = upload_of(task, 0, [0])
    (each,) = upload.contributions
    each.relayed = seal_outer(each.sealed, key.public_key, round_label(task.id, 0))
    with deployment.shuffler_db.write() as connection:
        this_round = rounds.update().where(rounds.c.task_id == task.id)
        connection.execute(this_round.values(outer_wrapped_key=bytes(40)))
    assert status_of(lambda: backend.upload(upload)) == StatusCode.UNAVAILABLE
    assert "the key file is not the one" in deployment.log("shuffler")


def test_the_analyzer_is_called_past_a_proxy_with_a_client_certificate_that_is_reloaded(
    deployment, tmp_path, monkeypatch
):
    authority = certificates.Authority.load(deployment.shuffler_config.parent / "authority.pem")
    files = {"client_certificate": tmp_path / "client.crt", "client_key": tmp_path / "client.key"}

    def install(name):
        key = certificates.new_key()
        chain = certificates.certificate_pem(authority.issue("shuffler", key, [name], 1))
        files["client_certificate"].write_bytes(chain)
        files["client_key"].write_bytes(certificates.key_pem(key))

    for name in ("no_proxy", "no_grpc_proxy", "grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", f"http://{free_address()}")
    install("payroll.example")
    config = ShufflerConfig.load(deployment.shuffler_config).model_copy(update=files)
    with closing(AnalyzerClient(config)) as analyzer:
        with pytest.raises(AnalyzerAwayError, match="PERMISSION_DENIED"):
            analyzer.finish(analyzer_pb2.BatchHeader())
        install("rrproto-shuffler")
        with pytest.raises(RefusedBatchError, match="no such task"):
            analyzer.finish(analyzer_pb2.BatchHeader())
