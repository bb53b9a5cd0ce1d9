"""`init`, `trust` and own certificates, through the commands but with no service running."""

import re
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from rrproto.config import read_toml
from rrproto.errors import InputError
from rrproto.service.database.ledger import balances
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_cli.databases import either_database
from rrproto_cli.setup import certificates, parties
from rrproto_cli.setup.bundles import Bundle
from rrproto_client.config import ClientConfig
from rrproto_shuffler.config import ShufflerConfig
from tests.deploy.commands import contents, rrproto, write_own_certificate


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_party_holds_its_own_secrets_and_nobody_else_s(tmp_path):
    rrproto("init trial")
    texts = {
        folder.name: b"".join(contents(folder).values()).decode("latin-1")
        for folder in (tmp_path / "trial").iterdir()
    }
    client = read_toml(tmp_path / "trial/client/config.toml")
    secrets = {"client": [client["token"], client["tag_secret"], client["device_key"]]}
    for role in ("analyzer", "shuffler"):
        pem_keys = re.findall(r"BEGIN PRIVATE KEY-+\n.+\n(.+)", texts[role])
        secrets[role] = [*read_toml(tmp_path / "trial" / role / "keys.toml").values(), *pem_keys]
        assert len(secrets[role]) == 4
    for owner, owned in secrets.items():
        for secret in owned:
            assert [party for party, text in texts.items() if secret in text] == [owner]
    shared = {
        path.name
        for path in (tmp_path / "trial").rglob("*")
        if stat.S_IMODE(path.stat().st_mode) & 0o077
    }
    assert shared <= {"bundle.toml", "tls.crt"}


def test_a_trial_has_the_default_budget_and_only_loopback_listeners(tmp_path):
    rrproto("init .")
    for role, kind in (("analyzer", AnalyzerConfig), ("shuffler", ShufflerConfig)):
        listeners = {value for name, value in kind.load(f"{role}/config.toml") if "listen" in name}
        assert listeners == {None, kind.model_fields["listen"].default}
        with either_database(tmp_path / role / "config.toml") as db:
            (balance,) = balances(db)
        assert (balance.name, balance.budget.epsilon, balance.budget.delta) == ("default", 8, 1e-5)
    client, shuffler = (
        ClientConfig.load("client/config.toml"),
        ShufflerConfig.load("shuffler/config.toml"),
    )
    assert client.require_decoys and shuffler.require_decoys and not shuffler.without_decoys
    assert "max_local_epsilon" not in client.model_fields_set  # or it would hold beside a pin's
    assert client.shuffler_address == "127.0.0.1:7401" and client.token.startswith("rrs_")


def test_a_trial_ignores_a_database_in_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("RRPROTO_DATABASE_URL", f"sqlite:///{tmp_path}/real.db")
    monkeypatch.setenv("RRPROTO_STORE", f"{tmp_path}/real.db")
    rrproto("init trial")
    assert not (tmp_path / "real.db").exists()


@pytest.mark.parametrize(
    ("options", "listen", "host"),
    [
        ("--address localhost:1", "127.0.0.1:1", "localhost"),
        ("--address [::1]:1", "[::1]:1", "::1"),
        ("--address Shuffler.example:1", "0.0.0.0:1", "shuffler.example"),
        (
            "--address a.example:443 --listen 127.0.0.1:2 --host b.example",
            "127.0.0.1:2",
            "b.example",
        ),
    ],
)
def test_the_address_decides_the_listener_and_the_certificate(tmp_path, options, listen, host):
    rrproto(f"shuffler init . {options}")
    assert ShufflerConfig.load("config.toml").listen == listen
    hosts = certificates.hosts_of(certificates.read_certificates(tmp_path / "tls.crt")[0])
    assert {host, "localhost", "127.0.0.1", "rrproto-shuffler"} <= set(hosts)


def test_nothing_is_overwritten(tmp_path):
    rrproto("client init client")
    before = contents(tmp_path)
    for command in ("init .", "analyzer init client", "client init client"):
        with pytest.raises(InputError, match="never overwritten"):
            rrproto(command)
        assert contents(tmp_path) == before
        assert {path.name for path in tmp_path.iterdir()} == {"client", "client-store"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("init a/b --shuffler-address nowhere", "HOST:PORT"),
        ("init a/b --shuffler-address 127.0.0.1:7402", "different addresses"),
        ("init a/b --shuffler-address https://example.org:1", "not a host"),
        ("init a/b --analyzer-address 0.0.0.0:1", "nobody can call"),
        ("init a/b --shuffler-metrics-listen 9464", "metrics_listen"),
        ("analyzer init a/b --database-url mysql://x", "database_url"),
        ("analyzer init a/b --epsilon nan", "epsilon"),
        ("analyzer init a/b --key key.pem", "together"),
        ("shuffler init a/b --results-listen 127.0.0.1:1", "only the analyzer"),
        ("client init a/b --source a;b", "name"),
        ("client init a/b --store mysql://x", "postgresql://"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, command, cause):
    with pytest.raises(InputError, match=cause):
        rrproto(command)
    assert not list(tmp_path.iterdir())


def test_an_interruption_leaves_a_given_folder_there_and_empty(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(parties, "add_budget", interrupt)
    before = tmp_path.stat().st_ino
    with pytest.raises(KeyboardInterrupt):
        parties.init_service(tmp_path, parties.Service("analyzer", "a:1"), parties.DEFAULT_BUDGET)
    assert not list(tmp_path.iterdir()) and tmp_path.stat().st_ino == before


class TestTrust:
    @pytest.fixture
    def bundle(self, tmp_path):
        rrproto("shuffler init shuffler --address s.example:1")
        rrproto("client init client")
        return tmp_path / "shuffler/bundle.toml"

    def add(self, bundle, fingerprint=None, party="client"):
        fingerprint = fingerprint or Bundle.read(bundle).fingerprint
        return rrproto(
            f"trust add {bundle} --fingerprint {fingerprint} --config {party}/config.toml"
        )

    def test_every_field_is_under_the_fingerprint(self, tmp_path, bundle):
        original, before = Bundle.read(bundle), contents(tmp_path / "client")
        other = certificates.certificate_pem(
            certificates.Authority.create("x").certificate
        ).decode()
        changes = {
            "service": "analyzer",
            "address": "t.example:1",
            "identity": "0" * 64,
            "authorities": (*original.authorities, other),
            "names": ("another",),
            "follows": ("0" * 64,),
        }
        assert changes.keys() == Bundle.model_fields.keys()
        for field, value in changes.items():
            changed = original.model_copy(update={field: value})
            changed.write(bundle)
            with pytest.raises(InputError, match="nothing was pinned") as refusal:
                self.add(bundle, original.fingerprint)
            assert changed.fingerprint not in str(refusal.value)
        assert contents(tmp_path / "client") == before

    def test_a_certificate_cannot_ride_along_with_another(self, bundle):
        original = Bundle.read(bundle)
        other = certificates.certificate_pem(
            certificates.Authority.create("x").certificate
        ).decode()
        original.model_copy(update={"authorities": (original.authorities[0] + other,)}).write(
            bundle
        )
        self.add(bundle, original.fingerprint)
        assert ClientConfig.load("client/config.toml").shuffler_authorities == original.authorities

    def test_pins_are_added_once_listed_and_removed(self, tmp_path, bundle):
        config = tmp_path / "client/config.toml"
        config.write_text(f"# mine\n{config.read_text()}")
        config.chmod(0o640)
        fingerprint = Bundle.read(bundle).fingerprint
        bundle.write_bytes(bundle.read_bytes().replace(b"\n", b"\r\n"))
        self.add(bundle, fingerprint.upper())
        assert "already" in self.add(bundle)
        assert ClientConfig.load(config).shuffler_address == "s.example:1"
        pins = rrproto(f"trust list --config {config} --json")["pins"]
        assert [pin["setting"] for pin in pins] == ["shuffler_identities", "shuffler_authorities"]
        with pytest.raises(InputError, match="does not pin"):
            rrproto(f"trust remove {pins[0]['id']} beef --config {config}")
        rrproto(f"trust remove {pins[1]['id']} --config {config}")
        assert rrproto(f"trust list --config {config} --json")["pins"] == pins[:1]
        assert config.read_text().startswith("# mine\n")
        assert stat.S_IMODE(config.stat().st_mode) == 0o640

    def test_the_wrong_file_is_refused(self, tmp_path, bundle):
        with pytest.raises(InputError, match="no use for the shuffler's bundle"):
            self.add(bundle, party="shuffler")
        with pytest.raises(InputError, match="not a bundle") as refusal:
            self.add(tmp_path / "shuffler/keys.toml", "00")
        assert read_toml(tmp_path / "shuffler/keys.toml")["identity"] not in str(refusal.value)
        with pytest.raises(InputError, match="starts with rrs_"):
            rrproto("client set-token --config client/config.toml", stdin="rrr_of_a_reader")


@pytest.mark.parametrize(
    ("party", "service"),
    [
        ("shuffler", "analyzer"),
        ("analyzer", "shuffler"),
        ("client", "analyzer"),
        ("client", "shuffler"),
    ],
)
class TestASecondService:
    @pytest.fixture
    def add(self, party, service):
        rrproto("init .")
        rrproto(f"{service} init second --address second.example:1")

        def add(bundle, option=""):
            given = f"{bundle} --fingerprint {rrproto(f'trust fingerprint {bundle}')}"
            rrproto(f"trust add {given} --config {party}/config.toml {option}")
            return read_toml(Path(party, "config.toml"))

        return add

    def test_it_is_refused_unless_it_replaces_the_first(self, tmp_path, add, party, service):
        before, second = contents(tmp_path), Bundle.read(tmp_path / "second/bundle.toml")
        settings = read_toml(tmp_path / party / "config.toml")
        with pytest.raises(InputError, match=f"one {service}.*--replace"):
            add("second/bundle.toml")
        assert contents(tmp_path) == before
        replaced = {
            f"{service}_address": second.address,
            f"{service}_identities": [second.identity],
            f"{service}_authorities": list(second.authorities),
        }
        assert add("second/bundle.toml", "--replace") == {
            name: replaced.get(name, value) for name, value in settings.items()
        }

    def test_the_first_one_s_later_bundles_go_beside_it(self, add, party, service):
        for step in ("prepare", "activate", "prepare"):
            rrproto(f"identity {step} --config {service}/config.toml")
        kind = f"{service}_{'authorities' if party == 'analyzer' else 'identities'}"
        assert len(add(f"{service}/next-bundle.toml")[kind]) == 2
        assert len(add("second/bundle.toml", "--same-service")[kind]) == 3


class TestOwnCertificate:
    def test_it_is_used_and_its_name_is_what_the_analyzer_pins(self, tmp_path):
        options = write_own_certificate(tmp_path, "shuffler", "s.example")
        rrproto(f"shuffler init s --address s.example:1 {options}")
        rrproto("analyzer init a")
        fingerprint = rrproto("trust fingerprint s/bundle.toml")
        rrproto(f"trust add s/bundle.toml --fingerprint {fingerprint} --config a/config.toml")
        assert AnalyzerConfig.load("a/config.toml").shuffler_names == ("s.example",)
        assert not (tmp_path / "s/authority.pem").exists()
        with pytest.raises(InputError, match="give your own"):
            rrproto("certificate renew --config s/config.toml")

    @pytest.mark.parametrize(
        ("fault", "cause"),
        [
            ("host", "mismatch"),
            ("purpose", "purpose"),
            ("key", "not the unencrypted PEM key"),
            ("authority", "issuer"),
            ("expired", "expired"),
        ],
    )
    def test_one_that_peers_would_refuse_is_refused(self, tmp_path, fault, cause):
        role = "analyzer" if fault == "purpose" else "shuffler"
        authority = certificates.Authority.create("own")
        host = "t.example" if fault == "host" else "s.example"
        options = write_own_certificate(tmp_path, role, host, authority)
        if fault == "key":
            (tmp_path / "own.key").write_bytes(certificates.key_pem(certificates.new_key()))
        elif fault == "authority":
            (tmp_path / "root.pem").write_bytes(certificates.Authority.create("other").pem())
        elif fault == "expired":
            (valid,) = certificates.read_certificates(tmp_path / "own.crt")
            days_ago = [datetime.now(UTC) - timedelta(days=days) for days in (2, 1)]
            expired = x509.CertificateBuilder(
                valid.issuer,
                valid.subject,
                valid.public_key(),
                1,
                *days_ago,
                list(valid.extensions),
            ).sign(authority.key, hashes.SHA256())
            (tmp_path / "own.crt").write_bytes(certificates.certificate_pem(expired))
        with pytest.raises(InputError, match=cause):
            rrproto(f"shuffler init s --address s.example:1 {options}")
        assert not (tmp_path / "s").exists()


def test_a_backup_is_private_and_overwrites_nothing(tmp_path, monkeypatch):
    rrproto("analyzer init a")
    rrproto("db backup it's.db --config a/config.toml")
    assert stat.S_IMODE((tmp_path / "it's.db").stat().st_mode) == 0o600
    with pytest.raises(InputError, match="overwrites nothing"):
        rrproto("db backup it's.db --config a/config.toml")
    for url, cause in (("postgresql:///a", "pg_dump"), ("sqlite:///typo.db", "no database")):
        monkeypatch.setenv("RRPROTO_DATABASE_URL", url)
        with pytest.raises(InputError, match=cause):
            rrproto("db backup new.db --config a/config.toml")
    monkeypatch.setenv("RRPROTO_DATABASE_URL", "sqlite:///../it's.db")
    assert rrproto("ledger --config a/config.toml --json")["budgets"][0]["name"] == "default"
