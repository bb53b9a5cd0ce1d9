"""Serves like `rrproto ROLE serve`, on a wall clock that is ahead by the seconds in a file.

Usage: jumping.py ROLE CONFIG FILE.
"""

import sys
import time
from pathlib import Path


def main(role, config, file):
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + int(Path(file).read_text() or 0) * 10**9

    from rrproto_cli.app import app

    app([role, "serve", "--config", config])


if __name__ == "__main__":
    main(*sys.argv[1:])
