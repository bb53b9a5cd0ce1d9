"""Finding and signalling the processes that a test started."""

from contextlib import suppress
from pathlib import Path

# A shell ignores SIGINT for what it runs in the background, and children inherit that. A script
# undoes it for itself, since `preexec_fn` would fork this process with gRPC's threads running.
HEAR_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"


def processes_using(folder):
    """The ids of the processes whose TMPDIR is `folder`."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in environment.read_bytes():
                found.append(environment.parent.name)
    return found
