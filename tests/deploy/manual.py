"""Running the commands that the manual prints."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rrproto_cli.setup.configs import is_override

ROOT = Path(__file__).parents[2]


def shell_blocks(page, heading, language="sh"):
    """The code blocks between a heading and the next one."""
    text = (ROOT / "docs" / page).read_text()
    (section,) = re.findall(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)


def run_shell(script, folder, environment=None):
    """Return all that a script prints. What it starts in the background ends with it."""
    inherited = {name: value for name, value in os.environ.items() if not is_override(name)}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryFile("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env={**inherited, "PATH": path, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert shell.returncode == 0, printed
    return printed
