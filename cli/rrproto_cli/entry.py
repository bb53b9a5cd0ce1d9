"""The entry point. It imports nothing early, since every spawned worker imports it again."""

import os


def main() -> None:
    # gRPC's own log is not structured, and names peers' addresses.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # The matrices are small, so numpy's threads would only spin, and triple the time of a plan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from rrproto_cli.app import run
    from rrproto_cli.output.terminal import checked_stdout

    with checked_stdout():
        run()
