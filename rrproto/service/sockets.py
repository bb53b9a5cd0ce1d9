"""Listening sockets, and sharing a process's open files so that callers cannot take them all."""

import asyncio
import logging
import resource
import signal
import socket
from contextlib import suppress
from typing import Any

from rrproto.config import split_address
from rrproto.errors import InputError
from rrproto.service.monitoring.logs import log

MAX_HTTP_CONNECTIONS = 128
IDLE_SECONDS = 60
DRAIN_SECONDS = 5
# For the database, the workers and both HTTP listeners.
_RESERVED_FILES = 512
_FEWEST_CONNECTIONS = 64


def affordable_connections(wanted: int) -> int:
    """How many of the wanted connections the hard limit on open files has room for."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard == resource.RLIM_INFINITY:
        return wanted
    return min(wanted, max(hard - _RESERVED_FILES, _FEWEST_CONNECTIONS))


def claim_files(wanted: int) -> int:
    """Raise the soft limit on open files, and return the connections that it allows."""
    connections = affordable_connections(wanted)
    if connections < wanted:
        log("connections_limited_by_open_files", logging.WARNING, connections=connections)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        files = max(soft, connections + _RESERVED_FILES)
        ceiling = files if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(files, ceiling), hard))
    return connections


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM and SIGINT set, for a listener to wait on."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def bind(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(
            f"cannot listen on {address}: {cause}; free that port, or set another address"
        ) from None


class CappedListener(socket.socket):
    """Drops its oldest connection to make room, so that idle ones cannot keep a probe out.

    Neither aiohttp nor asyncio can cap connections.
    """

    def __init__(self, address: str, most: int = MAX_HTTP_CONNECTIONS) -> None:
        super().__init__(fileno=bind(address).detach())
        self._most = most
        self._connections: list[socket.socket] = []

    def accept(self) -> tuple[socket.socket, Any]:
        self._connections = [each for each in self._connections if each.fileno() >= 0]
        if len(self._connections) > self._most:
            with suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
            raise BlockingIOError  # lets the event loop close it before another is accepted
        connection, peer = super().accept()
        self._connections.append(connection)
        return connection, peer
