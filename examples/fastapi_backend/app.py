"""A backend that reports for its users, and for their devices. See README.md."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response

from rrproto_client import AsyncClient, RRProtoError

TASK = "usage"
MAX_BODY_BYTES = 4_096  # this task's devices send under 200

client = AsyncClient.from_config(os.environ["RRPROTO_CONFIG"])


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with client:  # which flushes at shutdown
        yield


app = FastAPI(lifespan=lifespan)


async def signed_in_user(x_user: Annotated[str, Header()]) -> str:
    """Put your own authentication here. Whoever can invent users can skew the estimates."""
    return x_user


async def small_body(request: Request) -> bytes:
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413)
    return body


User = Annotated[str, Depends(signed_in_user)]
Body = Annotated[bytes, Depends(small_body)]


@app.exception_handler(RRProtoError)
async def try_later(_: Request, error: RRProtoError) -> Response:
    return Response("reports are not taken now", 503)


@app.put("/theme", status_code=204)
async def set_theme(user: User, theme: Body) -> None:
    """The backend randomizes. The answer is in the body, because access logs keep URLs."""
    client.report(TASK, user, {"theme": theme.decode(errors="replace")})


@app.get("/invitation")
async def invitation(_: User) -> Response:
    """Relayed, first half: the signed task and the round."""
    return Response(await client.invitation(TASK), media_type="application/octet-stream")


@app.post("/relay", status_code=202)
async def relay(user: User, payload: Body) -> None:
    """Relayed, second half: bytes that this backend cannot open."""
    if not client.relay(TASK, user, payload):
        raise HTTPException(400, "the report was not taken")


@app.post("/token")
async def token(user: User) -> dict[str, str]:
    """Direct: the device uploads to the shuffler with this."""
    return {"token": await client.device_token(TASK, user)}


@app.get("/stats")
async def stats() -> dict[str, object]:
    """For operators only: the counts show when users report, and with a bad answer."""
    return dict(client.stats())
