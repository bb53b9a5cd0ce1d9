"""`certificate renew`, `identity prepare` and `identity activate`."""

from typing import Annotated

import typer

from rrproto.errors import InputError
from rrproto_cli.commands.init import AuthorityOption, CertificateOption, HostsOption, KeyOption
from rrproto_cli.commands.trust import pin_lines, pin_records
from rrproto_cli.output.terminal import JsonOption, ServiceConfigOption, print_json, say


def renew(
    config: ServiceConfigOption,
    days: Annotated[
        int | None, typer.Option(min=1, max=3_650, help="How long it lasts; 365 by default.")
    ] = None,
    hosts: HostsOption = None,
    certificate: CertificateOption = None,
    key: KeyOption = None,
    client: Annotated[
        bool, typer.Option("--client", help="The pair is the shuffler's for calling the analyzer.")
    ] = False,
) -> None:
    """Replace the service's TLS certificate. It needs no restart, and its peers no change."""
    from rrproto_cli.databases import load_either
    from rrproto_cli.setup.certificates import CERTIFICATE_DAYS, hosts_of
    from rrproto_cli.setup.rotation import (
        install_certificate,
        install_client_certificate,
        renew_certificate,
    )

    if certificate and key and not hosts and not days:
        install = install_client_certificate if client else install_certificate
        installed = install(load_either(config)[0], certificate, key)
    elif certificate or key or client:
        raise InputError("give --certificate and --key together, and without --host or --days")
    else:
        installed = renew_certificate(load_either(config)[0], hosts or (), days or CERTIFICATE_DAYS)
    say(
        f"The certificate now lasts until {installed.not_valid_after_utc:%Y-%m-%d}, "
        f"for {', '.join(hosts_of(installed))}."
    )


def prepare(
    config: ServiceConfigOption, authority: AuthorityOption = None, as_json: JsonOption = False
) -> None:
    """Step 1 of a rotation: make the next identity and authority, for others to pin."""
    from rrproto_cli.databases import load_either
    from rrproto_cli.setup.rotation import NEXT_BUNDLE_FILE, prepare_identity

    settings, _ = load_either(config)
    fingerprint = prepare_identity(settings, authority).fingerprint
    bundle = settings.folder / NEXT_BUNDLE_FILE
    if as_json:
        print_json({"bundle": str(bundle), "fingerprint": fingerprint})
        return
    say(
        f"Send {bundle} to all who pinned the present bundle, and tell them its fingerprint by "
        f"another route:\n\n  {fingerprint}\n\n"
        "Once each has run `rrproto trust add` and restarted, run `rrproto identity activate`. "
        "Until then nothing changes."
    )


def activate(config: ServiceConfigOption, as_json: JsonOption = False) -> None:
    """Step 2 of a rotation: switch to the prepared identity, which all peers must have pinned."""
    from rrproto_cli.databases import load_either
    from rrproto_cli.setup.rotation import activate_identity

    retired = activate_identity(load_either(config)[0])
    if as_json:
        print_json({"retired": pin_records(retired)})
        return
    say(
        "Switched. Restart every replica of this service with these files. Once the tasks that "
        "are live now have ended, others can `rrproto trust remove` whichever of these they pin:\n"
    )
    say(pin_lines(retired))
