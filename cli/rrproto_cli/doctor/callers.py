"""Examining a source's client, or a reader of results."""

from contextlib import closing, suppress
from pathlib import Path

from rrproto.clock import now_ms
from rrproto.errors import InputError, UntrustedTaskError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.pin import Pin
from rrproto_cli.doctor.findings import (
    ABSENT_TASK,
    CALL_SECONDS,
    Examination,
    WarningError,
    check_authorities,
    check_encryption,
    check_pinned,
    check_private,
)
from rrproto_client import Reader, check_store
from rrproto_client.config import MEMORY, ClientConfig, ReaderConfig
from rrproto_client.errors import UnknownTaskError
from rrproto_client.policy import Policy, read_pins
from rrproto_client.transport import Transport

_SKEW_SECONDS = 60


def examine_client(exam: Examination, config: ClientConfig, path: Path) -> None:
    exam.run("permissions", lambda: check_private([path]))
    exam.run("reporting", lambda: _check_enabled(config))
    exam.run("encryption", check_encryption)
    exam.run("store", lambda: _check_store(config))
    exam.run("token", lambda: _check_token(config))
    exam.run("pins", lambda: check_pinned("analyzer", config.analyzer_identities))
    exam.run("authority", lambda: check_authorities(config.shuffler_authorities, "shuffler"))
    exam.run("shuffler", lambda: _call_shuffler(config), ["token", "authority"])
    exam.run("task files", lambda: _check_task_files(config))
    exam.run("tasks", lambda: _check_live_tasks(config), ["pins", "shuffler", "task files"])
    exam.run("clock", lambda: _check_clock(config), ["shuffler", "task files"])


def examine_reader(exam: Examination, config: ReaderConfig, path: Path) -> None:
    exam.run("permissions", lambda: check_private([path] if config.token else []))
    exam.run("authority", lambda: check_authorities(config.analyzer_authorities, "analyzer"))
    exam.run("analyzer", lambda: _call_analyzer(config), ["authority"])


def _check_enabled(config: ClientConfig) -> str:
    if not config.enabled:
        raise WarningError("it is off; set enabled = true, and check RRPROTO_ENABLED")
    return "it is on"


def _check_store(config: ClientConfig) -> str:
    if config.store == MEMORY:
        raise WarningError(
            "it is in memory, so a crash loses what is queued, the shuffler is trusted with "
            "repeats, and events are refused; name a file or a PostgreSQL URL in `store`"
        )
    name = check_store(config)
    if isinstance(place := config.store_place, Path):
        check_private([place])
        if config.folder.resolve() in place.resolve().parents:
            raise WarningError(
                f"{name} is in the config's folder, so a copy of that would begin a second "
                "store; move it out, and set `store`"
            )
    return f"{name} is current"


def _check_token(config: ClientConfig) -> str:
    if not config.token:
        raise InputError(
            "there is none; get one from the shuffler's operator, and store it with "
            "`rrproto client set-token`"
        )
    return "it is set"


def _call_shuffler(config: ClientConfig) -> str:
    with _connect(config) as transport, suppress(UnknownTaskError):
        transport.get_round(ABSENT_TASK, CALL_SECONDS)
    return f"the shuffler at {config.shuffler_address} accepts the token"


def _check_task_files(config: ClientConfig) -> str:
    if not (pins := _pins(config)):
        return "none is listed in `tasks`, so only the policy limits what the analyzer may ask"
    return f"it pins {', '.join(pins)}"


def _check_live_tasks(config: ClientConfig) -> str:
    policy, absent, refusals = Policy.of(config, _pins(config)), [], []
    with _connect(config) as transport:
        for name in policy.pins:
            try:
                task_id = TaskId(transport.get_round(name, CALL_SECONDS).task_id)
                policy.accept(transport.get_task(name, task_id, CALL_SECONDS), name, task_id)
            except UnknownTaskError as error:
                absent.append(str(error))
            except UntrustedTaskError as error:
                refusals.append(str(error))
    if refusals or absent:
        raise (InputError if refusals else WarningError)(". ".join([*refusals, *absent]))
    return "each pinned task is live, and is accepted" if policy.pins else "none is pinned"


def _check_clock(config: ClientConfig) -> str:
    """The shuffler tells its time only with a round."""
    with _connect(config) as transport:
        for name in _pins(config):
            with suppress(UnknownTaskError):
                theirs_ms = transport.get_rounds(name, CALL_SECONDS).now_ms
                ahead_seconds = (now_ms() - theirs_ms) / 1_000
                if abs(ahead_seconds) > _SKEW_SECONDS:
                    raise InputError(
                        f"this clock is {abs(ahead_seconds):,.0f} seconds "
                        f"{'ahead of' if ahead_seconds > 0 else 'behind'} the shuffler's, which "
                        "can hold reports back; set the one that is wrong, with NTP"
                    )
                return "it agrees with the shuffler's"
    return "not compared with the shuffler's, since no task in `tasks` is live"


def _pins(config: ClientConfig) -> dict[str, Pin]:
    return read_pins(config.tasks, config.folder)


def _connect(config: ClientConfig) -> closing[Transport]:
    return closing(Transport(config.shuffler_address, config.shuffler_authorities, config.token))


def _call_analyzer(config: ReaderConfig) -> str:
    with suppress(UnknownTaskError):
        Reader(config.model_copy(update={"deadline_seconds": CALL_SECONDS})).status(ABSENT_TASK)
    return f"the analyzer at {config.results_url} lets this reader in"
