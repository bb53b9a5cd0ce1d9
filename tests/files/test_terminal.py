"""What every command shares: help, and mistakes that end in a message."""

import os
import stat
import subprocess
import sys

import pytest

from rrproto.errors import InputError
from rrproto_cli.app import app
from rrproto_cli.setup.files import write_file


@pytest.mark.parametrize("group", [[], *([group.name] for group in app.registered_groups)], ids=str)
def test_no_summary_in_the_help_is_cut_short(rrproto, group):
    commands = rrproto(*group, "--help").out.partition("Commands:")[2]
    assert "Example: rrproto" in commands
    assert "..." not in commands


def test_the_system_s_refusal_is_a_message(rrproto, write, tmp_path):
    outcome = rrproto("task", "draft", write("a\nyes\n"), "--output", tmp_path / ("x" * 300))
    assert outcome.status == 2
    assert "name too long" in outcome.err


def test_writing_never_replaces_a_pipe_or_a_device(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="name a file"):
        write_file(tmp_path / "pipe", b"page")
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


def test_a_terminal_that_lacks_a_letter_gets_it_spelled_out(write):
    options = "--column", "city", "--design", "krr", "--p-truth", "0.8"
    printed = subprocess.check_output(
        [sys.executable, "-m", "rrproto_cli", "estimate", write("city\n東京\nOslo\n"), *options],
        env={**os.environ, "PYTHONIOENCODING": "latin-1"},
    )
    assert rb"\u6771\u4eac" in printed
