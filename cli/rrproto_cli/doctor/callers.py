"""Examining a source's client, or a reader of results."""

from contextlib import closing, suppress
from pathlib import Path

from rrproto.errors import InputError
from rrproto_cli.doctor.findings import (
    ABSENT_TASK,
    CALL_SECONDS,
    Examination,
    WarningError,
    check_authorities,
    check_pinned,
    check_private,
    check_writable,
)
from rrproto_client import Reader
from rrproto_client.config import ClientConfig, ReaderConfig
from rrproto_client.errors import UnknownTaskError
from rrproto_client.transport import Transport


def examine_client(exam: Examination, config: ClientConfig, path: Path) -> None:
    exam.run("permissions", lambda: check_private([path]))
    exam.run("reporting", lambda: _check_enabled(config))
    if outbox := config.outbox:
        exam.run("outbox", lambda: check_writable(config.folder / outbox, "outbox"))
    exam.run("token", lambda: _check_token(config))
    exam.run("pins", lambda: check_pinned("analyzer", config.analyzer_identities))
    exam.run("authority", lambda: check_authorities(config.shuffler_authorities, "shuffler"))
    exam.run("shuffler", lambda: _call_shuffler(config), ["token", "authority"])


def examine_reader(exam: Examination, config: ReaderConfig, path: Path) -> None:
    exam.run("permissions", lambda: check_private([path] if config.token else []))
    exam.run("authority", lambda: check_authorities(config.analyzer_authorities, "analyzer"))
    exam.run("analyzer", lambda: _call_analyzer(config), ["authority"])


def _check_enabled(config: ClientConfig) -> str:
    if not config.enabled:
        raise WarningError("it is off; set enabled = true, and check RRPROTO_ENABLED")
    return "it is on"


def _check_token(config: ClientConfig) -> str:
    if not config.token:
        raise InputError(
            "there is none; get one from the shuffler's operator, and store it with "
            "`rrproto client set-token`"
        )
    return "it is set"


def _call_shuffler(config: ClientConfig) -> str:
    transport = Transport(config.shuffler_address, config.shuffler_authorities, config.token)
    with closing(transport), suppress(UnknownTaskError):
        transport.get_round(ABSENT_TASK, CALL_SECONDS)
    return f"the shuffler at {config.shuffler_address} accepts the token"


def _call_analyzer(config: ReaderConfig) -> str:
    with suppress(UnknownTaskError):
        Reader(config.model_copy(update={"deadline_seconds": CALL_SECONDS})).status(ABSENT_TASK)
    return f"the analyzer at {config.results_url} lets this reader in"
