"""Ends a local deployment when told to, or when its owner dies, however that happens.

It runs as a script and leads the process group of the services. Standard input comes from the
owner. The services and their workers hold the other end of a second pipe for as long as they live.
"""

import os
import select
import shutil
import signal
import sys

# Longer than a clean shutdown can take.
GRACE_SECONDS = 15


def main(folder: str, services_alive: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    os.killpg(0, signal.SIGCONT)
    while select.select([services_alive], [], [], GRACE_SECONDS)[0]:
        if not os.read(services_alive, 4096):
            break
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
