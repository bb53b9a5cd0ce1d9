"""Structured logs that cannot quote the data they were written about."""

import json
import logging
import traceback
from pathlib import Path

from rrproto.clock import format_time
from rrproto.errors import RRProtoError

_logger = logging.getLogger("rrproto")


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    """Log an event. Fields hold names, ids and totals, and nothing about one contributor."""
    _logger.log(level, event, extra={"fields": fields})


def describe(error: BaseException) -> str:
    """Name a failure. Only our own errors are quoted: another's text may hold a report."""
    # Rule 12: an error that is not ours is given by its type and place.
    if isinstance(error, RRProtoError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": format_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
        }
        if record.name == _logger.name:
            line |= {"event": record.getMessage(), **getattr(record, "fields", {})}
        elif record.name == "rrproto_client":  # the relay's SDK, whose messages are safe too
            line |= {"event": "client", "message": record.getMessage()}
        else:
            # Rule 12: a library's message may quote a request, so only its place goes in.
            line |= {"event": "library", "at": f"{record.name}:{record.lineno}"}
        if record.exc_info and record.exc_info[1]:
            line["error"] = describe(record.exc_info[1])
        return json.dumps(line)


def configure_logs(level: str) -> None:
    """Send one JSON object a line to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())
