import json
from pathlib import Path

from tests.planning.test_commands import rrproto as rrproto

DAILY = """
name = "daily"

[[question]]
name = "used"
type = "set"
values = ["search", "dr\\u00fccken \\"now\\""]
aggregate = "union"

[privacy]
epsilon = 2
delta = 1e-6
per = "1mo"
max_local_epsilon = 6

[collection]
min_batch = 1000
period = "1d"
grace = "1d"
"""
GENERATE = "generate daily.toml --language json"


def test_it_prints_the_pin_of_the_file(rrproto):
    Path("daily.toml").write_text(DAILY.replace("[privacy]", '[privacy]\ndecoys = "both"'))
    assert json.loads(rrproto(GENERATE).out) == {
        "pin_version": 1,
        "name": "daily",
        "epsilon": 2,
        "delta": 1e-6,
        "decoys": "both",
        "per_ms": 0,
        "per_months": 1,
        "period_ms": 86_400_000,
        "period_months": 0,
        "grace_ms": 86_400_000,
        "grace_months": 0,
        "max_local_epsilon": 6,
        "questions": [
            {
                "name": "used",
                "type": "set",
                "aggregate": "union",
                "items": ["search", 'drücken "now"'],
                "permanent": None,
                "min": None,
                "values": None,
                "by": [],
            }
        ],
    }


def test_check_fails_just_when_the_written_pin_is_absent_or_stale(rrproto):
    task, pin, check = Path("daily.toml"), Path("daily.json"), f"{GENERATE} -o daily.json --check"
    task.write_text(DAILY)
    assert "without --check" in rrproto(check, status=1).err and not pin.exists()
    assert rrproto(f"{GENERATE} --output daily.json").out == ""
    assert pin.read_text() == rrproto(GENERATE).out
    pin.write_bytes(shipped := pin.read_bytes().replace(b"\n", b"\r\n"))
    task.write_text(f"# A comment changes no pin.{DAILY}")
    rrproto(check)
    task.write_text(DAILY.replace("epsilon = 2", "epsilon = 3"))
    rrproto(check, status=1)
    assert pin.read_bytes() == shipped


def test_a_mistake_gets_its_remedy_and_loses_nothing(rrproto):
    assert "daily.toml" in rrproto(GENERATE, status=2).err
    Path("daily.toml").write_text(DAILY.replace('grace = "1d"', ""))
    assert 'set grace = "1d" or more' in rrproto(GENERATE, status=2).err
    Path("daily.toml").write_text(DAILY)
    assert "--output" in rrproto(f"{GENERATE} --check", status=2).err
    assert "another file" in rrproto(f"{GENERATE} -o ./daily.toml", status=2).err
    assert "'json'" in rrproto("generate daily.toml --language cobol", status=2).err
    assert Path("daily.toml").read_text() == DAILY
