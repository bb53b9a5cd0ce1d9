"""`rrproto doctor` passes a sound deployment, and names each fault with its remedy."""

import json
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest
from typer.testing import CliRunner

from rrproto.clock import now_ms
from rrproto.service.clocks import ServiceClock
from rrproto.v1.shuffler_pb2 import UploadRequest
from rrproto_cli.app import app
from rrproto_cli.databases import either_database
from rrproto_cli.doctor import callers
from rrproto_cli.local import LocalDeployment, free_address
from rrproto_cli.setup import certificates
from rrproto_cli.setup.files import editing
from tests.deploy.commands import contents, rrproto, write_own_certificate
from tests.services.processes import eventually


@pytest.fixture(scope="module")
def deployment():
    with LocalDeployment(analyzer={"workers": 1, "results_listen": free_address()}) as running:
        yield running


@pytest.fixture
def trial(tmp_path):
    """Parties that are not running."""
    addresses = f"--analyzer-address {free_address()} --shuffler-address {free_address()}"
    rrproto(f"init {tmp_path} {addresses}")
    return tmp_path


def found(config, status="failed"):
    result = CliRunner().invoke(app, ["doctor", "--json", "--config", str(config)])
    document = json.loads(result.stdout)
    assert result.exit_code == (0 if document["ok"] else 1)
    assert document["ok"] == all(each["status"] != "failed" for each in document["checks"])
    return {
        each["check"]: each["message"] for each in document["checks"] if each["status"] == status
    }


def altered(config, **settings):
    copy = shutil.copy(config, config.with_name("altered.toml"))
    with editing(copy) as document:
        document.update(settings)
    return copy


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("role", ["shuffler", "client", "reader", "analyzer"])
def test_a_sound_party_passes(deployment, role):
    config = getattr(deployment, f"{role}_config")
    if role == "analyzer":
        eventually(lambda: "shuffler" in found(config, "ok"))
    assert found(config) == {}


@pytest.mark.parametrize(("native", "library"), [(True, "AWS-LC"), (False, "cryptography")])
def test_each_party_that_seals_or_opens_hears_by_which_library(trial, monkeypatch, native, library):
    monkeypatch.setattr("rrproto.protocol.encryption.NATIVE", native)
    for role in ("analyzer", "shuffler", "client"):
        assert library in found(trial / role / "config.toml", "ok")["encryption"]


def test_a_lost_store_is_named_and_only_db_upgrade_makes_one(trial):
    config = trial / "client/config.toml"
    assert "client-store" in found(config, "ok")["store"]
    shutil.rmtree(trial / "client-store")
    assert "db upgrade" in found(config)["store"] and not (trial / "client-store").exists()
    assert "Took over" not in rrproto(f"db upgrade --config {config}")
    assert "store" in found(config, "ok")
    for store, risk in (("memory", "a crash"), ("inside.db", "a copy")):
        rrproto(f"db upgrade --config {altered(config, store=store)}")
        assert risk in found(altered(config, store=store), "warning")["store"]


def test_an_outbox_fails_the_check_until_db_upgrade_takes_it_over(trial):
    config = altered(trial / "client/config.toml", outbox="outbox")
    request = UploadRequest(task_id=bytes(32), contributions=[{}]).SerializeToString()
    upload = trial / f"client/outbox/process-{'0' * 32}/1-1-{'0' * 32}.upload"
    upload.parent.mkdir(parents=True)
    upload.write_bytes(sha256(request).digest() + request)
    assert "db upgrade" in found(config)["store"]
    assert "Sealed uploads: 1." in rrproto(f"db upgrade --config {config}")
    assert "store" in found(config, "ok")


def test_a_wrong_token_is_named_and_not_shown(deployment):
    for role, peer in (("client", "shuffler"), ("reader", "analyzer")):
        failures = found(altered(getattr(deployment, f"{role}_config"), token="wrong-secret"))
        assert "does not accept this token" in failures[peer]
        assert "wrong-secret" not in str(failures)


def test_each_side_of_a_failed_handshake_is_told_apart(deployment, tmp_path):
    other = certificates.certificate_pem(certificates.Authority.create("x").certificate).decode()
    config = altered(deployment.shuffler_config, analyzer_authorities=[other])
    assert "analyzer_authorities" in found(config)["analyzer"]

    pair = {"client_certificate": f"{tmp_path}/own.crt", "client_key": f"{tmp_path}/own.key"}
    config = altered(deployment.shuffler_config, **pair)
    write_own_certificate(tmp_path, "shuffler", "rrproto-shuffler")
    assert "trust add" in found(config)["analyzer"]
    authority = certificates.Authority.load(deployment.folder / "shuffler/authority.pem")
    write_own_certificate(tmp_path, "shuffler", "another", authority)
    assert "shuffler_names" in found(config)["analyzer"]
    write_own_certificate(tmp_path, "analyzer", "rrproto-shuffler", authority)
    assert "for servers only" in found(config)["client certificate"]


def test_a_client_hears_of_its_task_files_and_its_clock(deployment, tmp_path, monkeypatch):
    def task_file(epsilon, name="poll"):
        path = tmp_path / f"{name}-{epsilon}.toml"
        path.write_text(
            f"""name = "{name}"
            question = [{{ name = "happy", type = "boolean" }}]
            privacy = {{ epsilon = {epsilon} }}
            collection = {{ min_batch = 100 }}"""
        )
        return str(path)

    def pinning(*files):
        return altered(deployment.client_config, tasks=list(files))

    deployment.add_task(task_file(2.0))
    assert "agrees" in found(pinning(task_file(2.0)), "ok")["clock"]
    assert "above the pinned 1" in found(pinning(task_file(1.0)))["tasks"]
    assert "missing.toml" in found(pinning("missing.toml"))["task files"]
    config = pinning(task_file(2.0, "later"), task_file(2.0))
    assert found(config) == {} and "'later'" in found(config, "warning")["tasks"]
    monkeypatch.setattr(callers, "now_ms", lambda: now_ms() - 3_600_000)
    assert "behind the shuffler's" in found(config)["clock"]


def test_a_disagreement_of_clocks_fails_while_it_lasts_and_then_warns(trial):
    config = trial / "analyzer/config.toml"
    with either_database(config) as db:
        clock = ServiceClock(db)
        clock.hear(now_ms() + 5 * 86_400_000)
        clock.record()
        assert "clock is 5d ahead" in found(config)["clock"]
        clock.hear(now_ms())
        clock.record()
        assert "clock was 5d ahead" in found(config, "warning")["clock"]


def test_stopped_peers_are_the_only_failures_and_no_file_is_made(trial):
    before = contents(trial).keys()
    assert found(trial / "shuffler/config.toml").keys() == {"analyzer"}
    assert found(trial / "client/config.toml").keys() == {"shuffler"}
    assert "never called" in found(trial / "analyzer/config.toml")["shuffler"]
    assert contents(trial).keys() == before


def test_faults_in_a_services_folder_are_all_found_at_once(trial):
    folder, config = trial / "analyzer", trial / "analyzer/config.toml"
    rrproto(f"certificate renew --days 3 --config {config}")
    shutil.copy(trial / "shuffler/keys.toml", folder)
    (folder / "tls.key").chmod(0o644)
    run_sql(folder / "analyzer.db", f"INSERT INTO jobs VALUES ('x', '', {now_ms() + 3_600_000})")
    failures = found(config)
    assert "restore" in failures["keys"] and "chmod 600" in failures["permissions"]
    assert "behind" in failures["clock"]
    assert "certificate renew" in found(config, "warning")["certificate"]


def test_a_database_is_neither_migrated_nor_made(trial):
    config, database = trial / "analyzer/config.toml", trial / "analyzer/analyzer.db"
    run_sql(database, "DELETE FROM alembic_version")
    before = database.read_bytes()
    assert "db upgrade" in found(config)["database"] and database.read_bytes() == before
    database.unlink()
    assert "no database" in found(config)["database"] and not database.exists()


@pytest.mark.parametrize("text", ["role = ", "role = 'cook'", "role = 'reader'\ntokn = 1"])
def test_a_bad_config_is_the_only_finding(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    assert found(tmp_path / "config.toml").keys() == {"config"}


def test_the_version_and_completion_are_offered():
    assert rrproto("--version").startswith("rrproto 0.")
    assert "--install-completion" in rrproto("--help")
