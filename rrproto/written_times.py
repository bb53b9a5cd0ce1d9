"""Durations and moments, as a task file spells them."""

import re
from datetime import UTC, date, datetime, time
from fractions import Fraction

from rrproto.clock import format_time
from rrproto.durations import DAY_MS, UNIT_MS, Duration
from rrproto.errors import InputError

_UNIT_MS = {"w": 7 * DAY_MS, **UNIT_MS}
_LEAP_CYCLE_MONTHS = 48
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
    return round(read_moment(value).timestamp() * 1000)


def read_moment(value: object) -> datetime:
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError("write a date such as 2030-01-31 or 2030-01-31T09:00:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def drift(start: datetime, length: Duration, times: int = _LEAP_CYCLE_MONTHS) -> str:
    """Say so if these months, which are counted in UTC, leave the start's day in its own zone."""
    start_ms = moment_ms(start)
    local_ms = moment_ms(start.replace(tzinfo=UTC))
    if not length.months or start_ms == local_ms:
        return ""
    for number in range(1, min(times, _LEAP_CYCLE_MONTHS) + 1):
        found_ms = length.after(start_ms, number) + local_ms - start_ms
        if found_ms != (meant_ms := length.after(local_ms, number)):
            return (
                f"months are counted in UTC, where the start is {format_time(start_ms)}, so one "
                f"would begin on {format_time(found_ms)[:10]} in your zone and not on "
                f"{format_time(meant_ms)[:10]}; write the start in UTC, such as {start.date()}"
            )
    return ""
