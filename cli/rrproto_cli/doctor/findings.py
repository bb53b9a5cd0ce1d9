"""What a check finds, and the checks that every party shares."""

import os
import shlex
import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, TypeAlias

from cryptography import x509

from rrproto.errors import InputError, RRProtoError
from rrproto.protocol import encryption
from rrproto.service.rpc.tls import join_authorities

Status: TypeAlias = Literal["ok", "warning", "failed", "skipped"]
# It returns what it found to be well, or raises an error that gives the cause and the remedy.
Check: TypeAlias = Callable[[], str]

CALL_SECONDS = 10
# Asking for a task that does not exist tests the way and the credential, and changes nothing.
ABSENT_TASK = "rrproto-doctor"
_RENEW_WITHIN = timedelta(days=30)


class WarningError(RRProtoError):
    """It works today, but needs attention."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str


class Examination:
    """Runs checks in turn, and skips those that depend on one that did not pass."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def run(self, name: str, check: Check, after: Sequence[str] = ()) -> None:
        self.findings.append(Finding(name, *self._outcome(check, after)))

    def _outcome(self, check: Check, after: Sequence[str]) -> tuple[Status, str]:
        for earlier in self.findings:
            if earlier.check in after and earlier.status in ("failed", "skipped"):
                return "skipped", f"mend {earlier.check} first"
        try:
            return "ok", check()
        except WarningError as error:
            return "warning", str(error)
        except (RRProtoError, OSError) as error:
            return "failed", str(error)


def check_encryption() -> str:
    if encryption.NATIVE:
        return "by AWS-LC, through rrproto-native"
    return "by Python's cryptography; `pip install ./native` in a checkout makes it faster"


def check_private(paths: Iterable[Path]) -> str:
    """A group may read a secret, as in a Kubernetes pod, but nobody else."""
    exposed = [
        shlex.quote(str(path))
        for path in paths
        if os.name == "posix"
        and path.exists()
        and path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP)
    ]
    if exposed:
        raise InputError(f"others may read or change a secret; run `chmod 600 {' '.join(exposed)}`")
    return "secrets are closed to other users"


def check_writable(folder: Path, setting: str) -> str:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{folder} cannot be written; set {setting} to a folder that can")
    return f"{folder} can be written"


def check_dates(certificate: x509.Certificate, what: str, remedy: str) -> str:
    now, end = datetime.now(UTC), certificate.not_valid_after_utc
    if now < certificate.not_valid_before_utc:
        raise InputError(
            f"{what} is valid only from {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC, and "
            f"this machine's clock says {now:%Y-%m-%d %H:%M}; set the clock, with NTP"
        )
    if now > end:
        raise InputError(f"{what} expired on {end:%Y-%m-%d}, unless the clock is ahead; {remedy}")
    if now > end - _RENEW_WITHIN:
        raise WarningError(f"{what} expires on {end:%Y-%m-%d}; {remedy}")
    return f"{what} lasts until {end:%Y-%m-%d}"


def check_authorities(authorities: Sequence[str], peer: str) -> str:
    if not authorities:
        return "none is pinned, so the system's authorities are trusted"
    pinned = x509.load_pem_x509_certificates(join_authorities(authorities, peer))
    newest = max(pinned, key=lambda each: each.not_valid_after_utc)
    remedy = f"ask the {peer}'s operator for a new bundle, and `rrproto trust add` it"
    return check_dates(newest, f"the {peer}'s authority", remedy)


def check_pinned(peer: str, *lists: Sequence[object]) -> str:
    if not all(lists):
        raise InputError(f"no {peer} is trusted yet; add its bundle with `rrproto trust add`")
    return f"the {peer} is pinned"
