"""Examining a shuffler or an analyzer, whether or not it is running."""

from pathlib import Path

import grpc
import sqlalchemy as sa

from rrproto.clock import format_time, now_ms
from rrproto.config import split_address
from rrproto.errors import InputError
from rrproto.service.clocks import clock_notes, clock_problems, recorded_time
from rrproto.service.config import ServiceConfig
from rrproto.service.database.connection import Database, resolve_url
from rrproto.service.database.migrating import Schema
from rrproto.service.database.schema import jobs
from rrproto.service.keys import Keys
from rrproto.service.rpc.tls import Certificate
from rrproto.service.sockets import affordable_connections
from rrproto.v1.analyzer_pb2 import FetchTaskRequest
from rrproto.v1.analyzer_pb2_grpc import AnalyzerServiceStub
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_analyzer.schema import SCHEMA as ANALYZER_SCHEMA
from rrproto_analyzer.status import last_call
from rrproto_cli.doctor.findings import (
    CALL_SECONDS,
    Examination,
    WarningError,
    check_authorities,
    check_dates,
    check_encryption,
    check_pinned,
    check_private,
    check_writable,
)
from rrproto_cli.setup.bundles import BUNDLE_FILE, Bundle
from rrproto_cli.setup.handshakes import check_server
from rrproto_cli.setup.parties import AUTHORITY_FILE
from rrproto_shuffler.analyzer_client import calling_certificate, open_channel
from rrproto_shuffler.config import ShufflerConfig
from rrproto_shuffler.schema import SCHEMA as SHUFFLER_SCHEMA

_RENEW = "run `rrproto certificate renew`"
_SKEW_SECONDS = 5


def examine_shuffler(exam: Examination, config: ShufflerConfig, path: Path) -> None:
    key = config.client_key or config.tls_key
    _examine_service(exam, config, SHUFFLER_SCHEMA, path, config.folder / key)
    exam.run("scratch", lambda: check_writable(config.folder / config.scratch, "scratch"))
    exam.run(
        "client certificate",
        lambda: check_dates(calling_certificate(config).current().leaf, "the certificate", _RENEW),
    )
    exam.run(
        "pins",
        lambda: check_pinned("analyzer", config.analyzer_identities, config.analyzer_authorities),
    )
    exam.run(
        "authority", lambda: check_authorities(config.analyzer_authorities, "analyzer"), ["pins"]
    )
    exam.run("analyzer", lambda: _call_analyzer(config), ["client certificate", "authority"])


def examine_analyzer(exam: Examination, config: AnalyzerConfig, path: Path) -> None:
    _examine_service(exam, config, ANALYZER_SCHEMA, path)
    exam.run(
        "pins", lambda: check_pinned("shuffler", config.shuffler_names, config.shuffler_authorities)
    )
    exam.run(
        "authority", lambda: check_authorities(config.shuffler_authorities, "shuffler"), ["pins"]
    )
    exam.run("shuffler", lambda: _check_last_call(config), ["database"])


def _examine_service(
    exam: Examination, config: ServiceConfig, schema: Schema, path: Path, *secrets: Path
) -> None:
    own = [config.folder / name for name in (config.key_file, config.tls_key, AUTHORITY_FILE)]
    exam.run("keys", lambda: _check_keys(config))
    exam.run("encryption", check_encryption)
    exam.run("permissions", lambda: check_private({*own, *secrets, *_stored(config, path)}))
    exam.run("certificate", lambda: _check_certificate(config))
    exam.run("handshake", lambda: _check_handshake(config), ["certificate"])
    exam.run("open files", lambda: _check_open_files(config))
    exam.run("database", lambda: _check_database(config, schema))
    exam.run("clock", lambda: _check_clock(config), ["database"])


def _stored(config: ServiceConfig, path: Path) -> list[Path]:
    """SQLite's file, or the config if the database has a password."""
    url = resolve_url(config.database_url, config.folder)
    if url.get_backend_name() == "sqlite":
        return [Path(str(url.database))]
    return [path] if url.password else []


def _check_keys(config: ServiceConfig) -> str:
    identity = Keys.load(config).identity.public_key().public_bytes_raw().hex()
    if (bundle := Bundle.in_folder(config.folder)) and bundle.identity != identity:
        raise InputError(
            f"{config.key_file} does not hold the identity in {BUNDLE_FILE}, which others pin; "
            "restore it, or finish a rotation with `rrproto identity activate`"
        )
    return f"the identity is {identity}"


def _check_certificate(config: ServiceConfig) -> str:
    leaf = Certificate.for_serving(config).current().leaf
    return check_dates(leaf, "the certificate", _RENEW)


def _check_handshake(config: ServiceConfig) -> str:
    bundle = Bundle.in_folder(config.folder)
    if not bundle:
        return f"not tried, since there is no {BUNDLE_FILE} here"
    pair = config.folder / config.tls_certificate, config.folder / config.tls_key
    check_server(*pair, bundle.authorities, split_address(bundle.address)[0])
    return f"those who pin {BUNDLE_FILE} accept the certificate"


def _check_open_files(config: ServiceConfig) -> str:
    connections = affordable_connections(config.max_connections)
    if connections < config.max_connections:
        raise WarningError(
            f"the hard limit on open files leaves room for only {connections:,} connections; raise "
            "it (systemd's LimitNOFILE, Docker's --ulimit nofile), or lower max_connections"
        )
    return f"there is room for {connections:,} connections"


def _open_unchanged(config: ServiceConfig) -> Database:
    url = resolve_url(config.database_url, config.folder)
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        raise InputError(
            f"there is no database at {url.database}; check database_url, or restore a backup"
        )
    return Database(url)


def _check_database(config: ServiceConfig, schema: Schema) -> str:
    with _open_unchanged(config) as db:
        if not schema.is_current(db):
            raise InputError(
                "the schema is not this version's; check database_url, then back the database up "
                "and run `rrproto db upgrade`"
            )
        db.check()
    return "it takes writes, and its schema is current"


def _check_clock(config: ServiceConfig) -> str:
    with _open_unchanged(config) as db:
        if problems := clock_problems(db):
            raise InputError(" ".join(problems))
        fit = _compare_with_database(db)
        if notes := clock_notes(db):
            raise WarningError(" ".join([*notes, "Check that both hosts run NTP."]))
    return fit


def _compare_with_database(db: Database) -> str:
    with db.read() as connection:
        if db.is_sqlite:
            latest_ms = connection.scalar(sa.select(sa.func.max(jobs.c.noted_at_ms))) or 0
            behind_ms, witness = max(latest_ms - now_ms(), 0), "the service's last record"
        else:
            theirs = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
            behind_ms, witness = theirs.timestamp() * 1_000 - now_ms(), "PostgreSQL's clock"
    if abs(behind_ms) > _SKEW_SECONDS * 1_000:
        raise InputError(
            f"this clock is {abs(behind_ms) / 1_000:,.0f} seconds "
            f"{'behind' if behind_ms > 0 else 'ahead of'} {witness}; set the clocks, with NTP"
        )
    return f"it is {format_time(now_ms())}, which fits {witness}"


def _check_last_call(config: AnalyzerConfig) -> str:
    """The analyzer never calls the shuffler, so it can only tell when it was last called."""
    with _open_unchanged(config) as db:
        when, silent = last_call(db, recorded_time(db))
    if silent:
        raise InputError(
            f"the shuffler {when}; start both services, and if that does not help ask its "
            "operator to run `rrproto doctor`"
        )
    return f"the shuffler {when}"


def _call_analyzer(config: ShufflerConfig) -> str:
    address = config.analyzer_address
    with open_channel(config, calling_certificate(config).current()) as channel:
        # Not Sync, which the analyzer would take for a sign that the shuffler is running.
        call = AnalyzerServiceStub(channel).FetchTask(FetchTaskRequest(), timeout=CALL_SECONDS)
        code, details = call.code(), (call.details() or "").lower()
    match code:
        case grpc.StatusCode.NOT_FOUND:
            return f"the analyzer at {address} accepts this shuffler"
        case grpc.StatusCode.PERMISSION_DENIED:
            remedy = "this certificate has none of its shuffler_names; send it this bundle"
        case grpc.StatusCode.UNAVAILABLE if "verif" in details or "peer name" in details:
            remedy = (
                "its certificate is out of date, is for another host, or is not from "
                "analyzer_authorities; check analyzer_address, and ask for its present bundle"
            )
        case grpc.StatusCode.UNAVAILABLE if any(
            sign in details for sign in ("closed", "reset", "alert", "broken pipe")
        ):
            remedy = (
                "it hung up, as it does on a certificate that it does not trust; ask its operator "
                "to `rrproto trust add` this shuffler's bundle, and to restart"
            )
        case _:
            remedy = "check analyzer_address and any proxy or firewall, and that it is running"
    raise InputError(f"the call to the analyzer at {address} failed ({code.name}): {remedy}")
