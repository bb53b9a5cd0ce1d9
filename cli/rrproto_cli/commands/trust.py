"""`trust`: which services a party believes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from rrproto.errors import InputError
from rrproto_cli.output.terminal import JsonOption, config_option, print_json, say

if TYPE_CHECKING:
    from rrproto_cli.setup.trust import Pin

_BundleFile: TypeAlias = Annotated[Path, typer.Argument(metavar="FILE", help="A service's bundle.")]
_Config: TypeAlias = Annotated[Path, config_option("Your own party's")]
_RESTART = "Restart whatever runs with this config; pins are read at start."


def add(
    file: _BundleFile,
    fingerprint: Annotated[
        str,
        typer.Option(metavar="HEX", help="As the service's operator told you by another route."),
    ],
    config: _Config,
    replace: Annotated[
        bool, typer.Option("--replace", help="Unpin the present service, and take this address.")
    ] = False,
    same_service: Annotated[
        bool,
        typer.Option("--same-service", help="It is the pinned service's, and does not say so."),
    ] = False,
) -> None:
    """Pin a service's bundle, or its next one beside it.

    A party deals with one analyzer and one shuffler, so a second one's bundle is refused.
    """
    from rrproto_cli.setup.bundles import Bundle
    from rrproto_cli.setup.trust import add_bundle

    if replace and same_service:
        raise InputError("give --replace or --same-service, and not both")
    bundle = Bundle.read(file)
    # The true one is not shown: pasting it back would check nothing.
    if "".join(fingerprint.lower().split()) != bundle.fingerprint:
        raise InputError(
            f"{file} does not have that fingerprint, so nothing was pinned. Check all 64 digits "
            f"with the {bundle.service}'s operator; if they are right, the file was changed"
        )
    added, removed = add_bundle(
        config, bundle, "replacement" if replace else "same" if same_service else "unknown"
    )
    if removed:
        say(f"Unpinned:\n{pin_lines(removed)}")
    if added:
        say(f"Pinned the {bundle.service}:\n{pin_lines(added)}")
    else:
        say(f"This bundle of the {bundle.service} was pinned already.")
    if added or removed:
        say(_RESTART)


def list_pins(config: _Config, as_json: JsonOption = False) -> None:
    """Show the pinned identities, authorities and names."""
    from rrproto_cli.setup.trust import read_pins

    pins = read_pins(config)
    if as_json:
        print_json({"pins": pin_records(pins)})
    else:
        say(pin_lines(pins) or "Nothing is pinned; see `rrproto trust add`.")


def remove(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="As `trust list` shows them.")],
    config: _Config,
) -> None:
    """Unpin identities, authorities or names."""
    from rrproto_cli.setup.trust import remove_pins

    say(f"Unpinned:\n{pin_lines(remove_pins(config, ids))}\n{_RESTART}")


def show_fingerprint(file: _BundleFile) -> None:
    """Print the fingerprint of your own bundle, to tell to others."""
    from rrproto_cli.setup.bundles import Bundle

    say(Bundle.read(file).fingerprint)


def pin_records(pins: "list[Pin]") -> list[dict[str, str]]:
    return [{"setting": pin.setting, "id": pin.id} for pin in pins]


def pin_lines(pins: "list[Pin]") -> str:
    return "\n".join(f"  {pin.setting:<21} {pin.id}" for pin in pins)
