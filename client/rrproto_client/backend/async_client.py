"""The client for code that runs in an event loop."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from rrproto.protocol.task import Task
from rrproto.questions.base import Answers
from rrproto_client.answers import Row, UserId
from rrproto_client.backend.client import Client
from rrproto_client.backend.relaying import Delivery
from rrproto_client.events import Time
from rrproto_client.stats import Stats


class AsyncClient:
    """A `Client` whose calls that may wait are awaited. It belongs to no one event loop."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @classmethod
    def from_config(cls, path: str | Path, *, strict: bool = False) -> Self:
        return cls(Client.from_config(path, strict=strict))

    def report(
        self,
        name: str,
        user_id: UserId,
        answers: Row,
        *,
        round: int | None = None,
        strict: bool | None = None,
    ) -> None:
        self._client.report(name, user_id, answers, round=round, strict=strict)

    def record(
        self,
        name: str,
        user_id: UserId,
        values: Row | None = None,
        *,
        context: Row | None = None,
        at: Time | None = None,
        strict: bool | None = None,
    ) -> None:
        self._client.record(name, user_id, values, context=context, at=at, strict=strict)

    def relay(self, name: str, user_id: UserId, payload: bytes) -> bool:
        return self._client.relay(name, user_id, payload)

    def stats(self) -> Stats:
        return self._client.stats()

    async def report_many(
        self,
        name: str,
        user_ids: Sequence[UserId] | NDArray[Any],
        answers: Answers,
        *,
        round: int | None = None,
        wait: bool = False,
        timeout: float = 120,
    ) -> None:
        await asyncio.to_thread(
            self._client.report_many,
            name,
            user_ids,
            answers,
            round=round,
            wait=wait,
            timeout=timeout,
        )

    async def invitation(
        self, name: str, timeout: float = 3, *, known_tasks: Iterable[str | bytes] = ()
    ) -> bytes:
        return await asyncio.to_thread(
            self._client.invitation, name, timeout, known_tasks=known_tasks
        )

    async def deliver(
        self, name: str, user_id: UserId, payload: bytes, timeout: float = 10
    ) -> Delivery:
        return await asyncio.to_thread(self._client.deliver, name, user_id, payload, timeout)

    async def device_token(
        self, name: str, user_id: UserId, *, seconds: int = 300, timeout: float = 3
    ) -> str:
        return await asyncio.to_thread(
            self._client.device_token, name, user_id, seconds=seconds, timeout=timeout
        )

    async def task(self, name: str, timeout: float = 10) -> tuple[Task, int]:
        return await asyncio.to_thread(self._client.task, name, timeout)

    async def flush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self._client.flush, timeout)

    async def disable(self) -> None:
        await asyncio.to_thread(self._client.disable)

    async def close(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self._client.close, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
