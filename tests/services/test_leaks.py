"""What is planted at the client must not reach the analyzer, a log, a metric or an error."""

import base64
import json
import logging
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import sqlalchemy as sa
from google.protobuf.unknown_fields import UnknownFieldSet

from rrproto.config import read_toml
from rrproto.protocol.sealing import contributor_tag, round_label
from rrproto.service.keys import Keys
from rrproto.service.monitoring import logs
from rrproto.service.rpc.tls import Certificate
from rrproto.v1 import analyzer_pb2
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_cli.local import free_address
from rrproto_client import Client
from tests.services.databases import stored_bytes
from tests.services.processes import (
    DEADLINE,
    Backend,
    add_task,
    analyzer_channel,
    eventually,
    running_deployment,
)
from tests.services.reports import make_terms, upload_of

ROLES = ("analyzer", "shuffler")


class Tap(grpc.GenericRpcHandler):
    """Stands at the analyzer's address with its certificate, and records each call in the clear."""

    def __init__(self):
        self.calls = []
        self.onward = None

    def service(self, details):
        def forward(request, context):
            self.calls.append((details.method, request, details.invocation_metadata))
            assert context.time_remaining() < 600, "the call has no deadline"
            yield from self.onward.unary_stream(details.method)(request, timeout=DEADLINE)

        return grpc.unary_stream_rpc_method_handler(forward)


@pytest.fixture(scope="module")
def tapped():
    tap, address = Tap(), free_address()
    settings = {role: {"metrics_listen": free_address()} for role in ROLES}
    with running_deployment(**settings) as deployment:
        tap.onward = analyzer_channel(deployment)
        pair = Certificate.for_serving(AnalyzerConfig.load(deployment.analyzer_config)).current()
        server = grpc.server(ThreadPoolExecutor(8), handlers=[tap])
        server.add_secure_port(address, grpc.ssl_server_credentials([(pair.key, pair.chain)]))
        server.start()
        config = deployment.shuffler_config
        config.write_text(config.read_text().replace(deployment.address("analyzer"), address))
        deployment.stop("shuffler")
        deployment.start("shuffler")
        yield deployment, tap
        server.stop(0)


def fetch(deployment, role, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(
            f"http://{deployment.address(role, 'metrics_listen')}{path}", timeout=DEADLINE
        )
    except urllib.error.HTTPError as error:
        return error


def spellings(secret):
    return [
        secret,
        secret.hex().encode(),
        base64.b64encode(secret)[:-4],
        repr(secret)[2:-1].encode(),
    ]


def has_unknown_fields(message):
    nested = [
        part
        for field, value in message.ListFields()
        if field.message_type
        for part in (value if field.is_repeated else [value])
    ]
    return bool(len(UnknownFieldSet(message))) or any(map(has_unknown_fields, nested))


def test_nothing_about_a_contributor_reaches_the_analyzer_or_any_log(tapped):
    deployment, tap = tapped
    task, backend = add_task(deployment, make_terms()), Backend(deployment)
    users = [f"planted-user-{number}" for number in range(20)]
    with Client.from_config(deployment.client_config) as client:
        for user in users:
            client.report("poll", user_id=user, answers={"q0": "planted-answer"})
        assert client.flush(DEADLINE)
    upload = upload_of(task, 0, range(20))
    for message in (upload, upload.contributions[0]):
        message.MergeFromString(b"\x7a\x0dplanted-field")
    backend.upload(upload, headers=[("traceparent", "planted-trace")])
    with pytest.raises(grpc.RpcError) as refused:
        backend.upload(upload, token="rrs_planted-wrong-token")
    held_by_shuffler = stored_bytes(deployment.shuffler_db)
    deployment.close_round("poll")
    assert deployment.wait_for_release("poll")["reports"] == 40

    tag_secret = bytes.fromhex(backend.config["tag_secret"])
    tags = [contributor_tag(tag_secret, round_label(task.id, 0), user) for user in users]
    tags += [each.tag for each in upload.contributions]
    reports = [each.sealed for each in upload.contributions]
    secrets = [b"planted", backend.config["token"].encode(), tag_secret]
    traffic = b"".join(request + repr(headers).encode() for _, request, headers in tap.calls)
    assert all(tag in held_by_shuffler for tag in tags) and all(r in traffic for r in reports)
    assert not any(secret in held_by_shuffler for secret in secrets)

    outputs = refused.value.details().encode() + b"".join(
        deployment.log(role).encode() + fetch(deployment, role, "/metrics").read() for role in ROLES
    )
    files = subprocess.run(
        ["find", deployment.analyzer_config.parent, "-type", "f", "-exec", "cat", "{}", "+"],
        capture_output=True,
        check=True,
    ).stdout
    seen = traffic + files + stored_bytes(deployment.analyzer_db) + outputs
    for planted in (*secrets, *tags, upload.upload_id):
        assert not any(spelling in seen for spelling in spellings(planted))
    assert not any(spelling in outputs for report in reports for spelling in spellings(report))
    for method, request, headers in tap.calls:
        assert {key for key, _ in headers} <= {"user-agent"}
        parsed = getattr(analyzer_pb2, method.rpartition("/")[2] + "Request").FromString(request)
        assert not has_unknown_fields(parsed)


def test_an_unexpected_error_tells_the_caller_nothing_and_readiness_follows_the_database(tapped):
    deployment, _ = tapped
    task, backend = add_task(deployment, make_terms("broken")), Backend(deployment)
    upload = upload_of(task, 0, range(10))
    assert fetch(deployment, "shuffler", "/readyz").status == 200

    def alter(*statements):
        with deployment.shuffler_db.write() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))

    # A second row for the round breaks a constraint, whose error would quote the stored values.
    alter("CREATE UNIQUE INDEX trap ON arrivals (round_id)")
    backend.upload(upload_of(task, 0, [20]))
    with pytest.raises(grpc.RpcError) as failed:
        backend.upload(upload)
    assert failed.value.code() == grpc.StatusCode.INTERNAL
    assert failed.value.details() == "the service cannot do this now; its log says why"
    assert "IntegrityError at" in deployment.log("shuffler")
    assert "arrivals" not in deployment.log("shuffler").replace("arrivals.py", "")
    alter("DROP INDEX trap", "ALTER TABLE leases RENAME TO gone")
    eventually(lambda: fetch(deployment, "shuffler", "/readyz").status == 503)
    assert fetch(deployment, "shuffler", "/healthz").status == 200
    alter("ALTER TABLE gone RENAME TO leases")
    eventually(lambda: fetch(deployment, "shuffler", "/readyz").status == 200)
    assert backend.upload(upload).accepted == 10
    metrics = fetch(deployment, "shuffler", "/metrics").read().decode()
    assert 'rrproto_events_total{event="call_failed"} 1.0' in metrics
    assert 'rrproto_round_received{task="broken"} 11.0' in metrics


def test_no_repr_holds_a_secret(tapped):
    deployment, _ = tapped
    config = AnalyzerConfig.load(deployment.analyzer_config)
    keys, pair = Keys.load(config), Certificate.for_serving(config).current()
    shown = repr([config, keys, pair])
    secrets = read_toml(config.folder / config.key_file).values()
    assert not any(
        s.decode() in shown for secret in secrets for s in spellings(bytes.fromhex(secret))[1:]
    )
    assert "PRIVATE KEY" not in shown and config.database_url not in shown


def test_a_librarys_log_line_is_not_quoted():
    try:
        raise ValueError("planted")
    except ValueError:
        record = logging.LogRecord("grpc", logging.ERROR, "", 1, "from planted", (), sys.exc_info())
    line = logs._JsonFormatter().format(record)
    assert "planted" not in line and json.loads(line)["error"].startswith("ValueError at")


def test_only_the_analyzer_imports_the_code_that_opens_reports():
    script = (
        "import sys, rrproto_client, rrproto_shuffler.serving;"
        "banned = 'rrproto_analyzer', 'rrproto.seeded';"
        "sys.exit(any(name.startswith(banned) for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
