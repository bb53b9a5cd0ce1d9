"""Durations and moments, as a task file spells them."""

import re
from datetime import UTC, date, datetime, time
from fractions import Fraction

from rrproto.errors import InputError
from rrproto.protocol.durations import Duration

_UNIT_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_PART = r"([0-9]{1,15}(?:\.[0-9]{1,15})?) *(ms|[wdhms]) *"


def is_duration(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(f" *(?:{_PART})+", value) is not None


def duration_ms(value: object) -> int:
    """Read a duration such as "500ms", "1d" or "1h30m"."""
    if str(value) == "0":
        return 0
    if not is_duration(value):
        raise InputError(
            'write a duration in quotes with a unit (ms, s, m, h, d or w), such as "2s" or "1d"'
        )
    total = sum(Fraction(size) * _UNIT_MS[unit] for size, unit in re.findall(_PART, str(value)))
    if total != int(total):
        raise InputError("write a whole number of milliseconds")
    return int(total)


def in_months(value: object) -> bool:
    return isinstance(value, str) and "mo" in value


def read_duration(value: object) -> Duration:
    """Read what `duration_ms` does, or whole calendar months such as "1mo"."""
    if not in_months(value):
        return Duration(duration_ms(value))
    months = re.fullmatch(" *([0-9]{1,15}) *mo *", str(value))
    if not months:
        raise InputError('write a whole number of months and no other unit, such as "1mo"')
    return Duration(months=int(months[1]))


def moment_ms(value: object) -> int:
    """Read a TOML or ISO 8601 date, with or without a time. Without an offset it is in UTC."""
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError("write a date such as 2030-01-31 or 2030-01-31T09:00:00Z") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
