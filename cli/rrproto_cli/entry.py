"""The entry point. It imports nothing early, since every spawned worker imports it again."""

import io
import os
import sys


def main() -> None:
    # gRPC's own log is not structured, and names peers' addresses.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' values, on any terminal
    from rrproto_cli.app import run

    run()
