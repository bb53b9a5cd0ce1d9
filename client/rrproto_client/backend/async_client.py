"""The client for code that runs in an event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from rrproto_client.backend.client import Client

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


def _plain(
    method: Callable[Concatenate[Client, _Given], _Result],
) -> Callable[Concatenate["AsyncClient", _Given], _Result]:
    def call(self: "AsyncClient", /, *arguments: Any, **options: Any) -> Any:
        # By its name, since the client may be of a subclass.
        return getattr(self._client, method.__name__)(*arguments, **options)

    return wraps(method, assigned=["__name__"])(call)


def _awaited(
    method: Callable[Concatenate[Client, _Given], _Result],
) -> Callable[Concatenate["AsyncClient", _Given], Coroutine[Any, Any, _Result]]:
    plain: Callable[..., Any] = _plain(method)

    async def call(self: "AsyncClient", /, *arguments: Any, **options: Any) -> Any:
        return await asyncio.to_thread(plain, self, *arguments, **options)

    return wraps(method, assigned=["__name__"])(call)


class AsyncClient:
    """A `Client` whose calls that may wait are awaited. It belongs to no one event loop."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @classmethod
    def from_config(cls, path: str | Path, *, strict: bool = False) -> Self:
        return cls(Client.from_config(path, strict=strict))

    report = _plain(Client.report)
    record = _plain(Client.record)
    relay = _plain(Client.relay)
    stats = _plain(Client.stats)
    report_many = _awaited(Client.report_many)
    invitation = _awaited(Client.invitation)
    deliver = _awaited(Client.deliver)
    device_token = _awaited(Client.device_token)
    task = _awaited(Client.task)
    flush = _awaited(Client.flush)
    disable = _awaited(Client.disable)
    close = _awaited(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
