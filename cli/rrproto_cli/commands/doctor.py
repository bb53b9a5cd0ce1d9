"""`doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rrproto_cli.output.terminal import JsonOption, config_option, print_json, say


def doctor(
    config: Annotated[Path, config_option("Any party's")], as_json: JsonOption = False
) -> None:
    """Check a party's config, keys, certificates, clock, database and connection.

    It gives a remedy for each failure, mends nothing itself, and exits with 1 if a check fails.
    """
    from rrproto_cli.doctor.parties import examine

    findings = examine(config)
    healthy = all(finding.status != "failed" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.status:<8} {finding.check}: {finding.message}")
    if not healthy:
        raise typer.Exit(1)
