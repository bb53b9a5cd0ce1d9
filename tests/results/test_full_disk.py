"""A command whose output did not fit says so."""

import os
import subprocess
import sys

import pytest

DRAFT = "task", "draft", "answers.csv"
JSON = "estimate", "answers.csv", "--column", "a", "--design", "krr", "--p-truth", "0.8", "--json"
# Set in the child itself: `preexec_fn` would run beside the fork handlers of other tests' gRPC.
LIMITED = (
    "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)); "
    "runpy.run_module('rrproto_cli', run_name='__main__')"
)


@pytest.mark.parametrize(("command", "unbuffered"), [(DRAFT, "1"), (JSON, "1"), (JSON, "")])
def test_output_that_is_cut_short_ends_in_an_error(tmp_path, command, unbuffered):
    (tmp_path / "answers.csv").write_text("a\n" + "tea\ncoffee\n" * 100)
    with (tmp_path / "export").open("wb") as export:
        ended = subprocess.run(
            [sys.executable, "-B", "-c", LIMITED, *command],
            cwd=tmp_path,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
            stdout=export,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (tmp_path / "export").stat().st_size == 50, ended.stderr
    assert ended.returncode == 2
    assert ended.stderr.count("File too large") == 1
    assert "Traceback" not in ended.stderr
