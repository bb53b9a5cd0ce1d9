"""Whether a task would expire before its rounds are cut, which deletes their reports."""

from rrproto.protocol.task import Schedule


def expiry_warning(schedule: Schedule, now_ms: int, *, standing: bool = False) -> str | None:
    """Say which rounds `expires` would discard, if the task were admitted at `now_ms`."""
    start_ms, expires_ms = schedule.span_ms(now_ms)
    if expires_ms is None:
        return None
    if expires_ms <= now_ms:
        return "The task has expired already, so the shuffler will refuse it. Set expires later."
    if not schedule.period or standing:
        return None
    missed = max(schedule.period.count(start_ms, now_ms), 0)
    # Expiry wins a tie, so a round's grace must be over before it.
    in_time = schedule.period.count(start_ms, schedule.grace.after(expires_ms - 1, -1)) - missed
    lost = schedule.rounds - max(in_time, 0)
    if lost <= 0:
        return None
    which = "round" if lost == 1 else f"{lost:,} rounds"
    return (
        f"The task expires too soon for its last {which} to be released, unless rounds end early. "
        "Set expires well after the end of the last period and its grace."
    )
