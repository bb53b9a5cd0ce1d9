"""Running `rrproto` in this process, as a shell would see it."""

import json
import sys
from dataclasses import dataclass

import pytest

from rrproto_cli.app import run


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def rrproto(capsys, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["rrproto", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            run()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return call
