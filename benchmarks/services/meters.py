"""Measuring other processes, and the floor that their cost is compared with. Linux only."""

import re
import statistics
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Self

import psutil
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

# The protocol's suite and the length of its context, with none of rrproto's code in the floor.
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_INFO = bytes(57)


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and all its descendants, ended ones included."""
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def peak_mib(pid: int) -> float:
    """The most memory that any one of a process and its descendants has ever held."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in family(pid))
    return max(int(kib) for text in statuses for kib in re.findall(r"VmHWM:\s*(\d+)", text)) / 1024


class OpenFloor:
    """The CPU time of one open by `cryptography`, before a block and after it.

    The machine should be idle then. Busy cores slow each other, which would flatter the ratio.
    """

    _CALLS = 500
    _SAMPLES = 60

    def __enter__(self) -> Self:
        self.before = self._time()
        return self

    def __exit__(self, *exception: object) -> None:
        self.after = self._time()

    @property
    def seconds(self) -> float:
        return (self.before + self.after) / 2

    def __str__(self) -> str:
        return f"{self.before * 1e6:.1f} µs before and {self.after * 1e6:.1f} after"

    def _time(self) -> float:
        key = X25519PrivateKey.generate()
        reports = [_SUITE.encrypt(b"a", key.public_key(), _INFO) for _ in range(self._CALLS)]
        work = partial(self._work, key, reports)
        times = timeit.repeat(work, timer=time.thread_time, repeat=self._SAMPLES, number=1)
        return statistics.mean(times) / self._CALLS

    def _work(self, key: X25519PrivateKey, reports: list[bytes]) -> None:
        for report in reports:
            _SUITE.decrypt(report, key, _INFO)


class SealFloor(OpenFloor):
    """The same for one HPKE seal."""

    def _work(self, key: X25519PrivateKey, reports: list[bytes]) -> None:
        public_key = key.public_key()
        for _ in reports:
            _SUITE.encrypt(b"a", public_key, _INFO)


def show_cost(title: str, cpu: dict[str, float], reports: int, floor: OpenFloor) -> float:
    ratio = sum(cpu.values()) / reports / floor.seconds
    parts = ", ".join(f"{name} {seconds / reports * 1e6:.1f} µs" for name, seconds in cpu.items())
    print(f"{title}: {ratio:.2f} × one open of {floor} ({parts})", flush=True)
    return ratio
