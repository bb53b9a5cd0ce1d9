"""A real service is not ready while one of its certificates has expired."""

import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from rrproto_cli.local import LocalDeployment, free_address
from rrproto_cli.setup import certificates
from rrproto_cli.setup.files import editing, write_file
from tests.services.processes import DEADLINE, eventually


@pytest.fixture(scope="module")
def deployment():
    shuffler = {"metrics_listen": free_address(), "workers": 1}
    with LocalDeployment(analyzer={"workers": 1}, shuffler=shuffler) as running:
        yield running


def get(deployment, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{deployment.address('shuffler', 'metrics_listen')}{path}"
    try:
        response = direct.open(url, timeout=DEADLINE)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def expired_copy(folder):
    valid = certificates.read_certificates(folder / "tls.crt")[0]
    dates = [datetime.now(UTC) - timedelta(days=days) for days in (2, 1)]
    builder = x509.CertificateBuilder(
        valid.issuer, valid.subject, valid.public_key(), 1, *dates, list(valid.extensions)
    )
    authority = certificates.Authority.load(folder / "authority.pem")
    return certificates.certificate_pem(builder.sign(authority.key, hashes.SHA256()))


def test_readiness_fails_until_both_certificates_are_renewed(deployment):
    folder = deployment.folder / "shuffler"
    valid, expired = (folder / "tls.crt").read_bytes(), expired_copy(folder)
    deployment.stop("shuffler")
    with editing(deployment.shuffler_config) as document:
        document.update(client_certificate="client.crt", client_key="tls.key")
    for name in ("tls.crt", "client.crt"):
        write_file(folder / name, expired)
    deployment.start("shuffler")
    for name in ("tls.crt", "client.crt"):
        eventually(lambda name=name: f"{name} expired" in get(deployment, "/readyz")[1])
        assert get(deployment, "/readyz")[0] == 503
        assert get(deployment, "/healthz")[0] == 200
        assert "rrproto_database_up 1.0" in get(deployment, "/metrics")[1]
        write_file(folder / name, valid)
    eventually(lambda: get(deployment, "/readyz") == (200, "ready\n"))
