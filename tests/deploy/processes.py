"""Finding and signalling the processes that a test started."""

import signal
from contextlib import suppress
from pathlib import Path


def hear_ctrl_c():
    """A shell ignores SIGINT for what it runs in the background, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def processes_using(folder):
    """The ids of the processes whose TMPDIR is `folder`."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in environment.read_bytes():
                found.append(environment.parent.name)
    return found
