"""Running commands in this process, which spares each the start of an interpreter."""

import json

from typer.testing import CliRunner

from rrproto_cli.app import app
from rrproto_cli.setup import certificates


def rrproto(command, stdin=None):
    """Return what a command prints, parsed if it is JSON. Its errors are raised."""
    result = CliRunner().invoke(app, command.split(), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in command else result.stdout.strip()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_own_certificate(folder, role, host, authority=None):
    """Write what an operator's own authority would issue, and return the options that name it."""
    authority, key = authority or certificates.Authority.create("own"), certificates.new_key()
    issued = authority.issue(role, key, [host], 30)
    (folder / "root.pem").write_bytes(certificates.certificate_pem(authority.certificate))
    (folder / "own.crt").write_bytes(certificates.certificate_pem(issued))
    (folder / "own.key").write_bytes(certificates.key_pem(key))
    return f"--certificate {folder}/own.crt --key {folder}/own.key --authority {folder}/root.pem"
