"""Serves like `rrproto ROLE serve`, but sends itself SIGKILL at a chosen commit.

Usage: crashing.py ROLE CONFIG before|after FUNCTION COUNT. The process dies just before or after
the COUNT-th commit that FUNCTION makes. Batches are cut into small chunks.
"""

import os
import signal
import sys
from contextlib import contextmanager


def main(role, config, when, function, count):
    from rrproto.service.database.connection import Database
    from rrproto_cli.app import app
    from rrproto_shuffler.rounds import cut

    cut.CHUNK_REPORTS = 10
    write, commits = Database.write, iter(range(1, 10**9))

    @contextmanager
    def write_or_die(db):
        fatal = sys._getframe(2).f_code.co_name == function and next(commits) == int(count)
        with write(db) as connection:
            yield connection
            if fatal and when == "before":
                os.kill(os.getpid(), signal.SIGKILL)
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    Database.write = write_or_die
    app([role, "serve", "--config", config])


if __name__ == "__main__":
    main(*sys.argv[1:])
