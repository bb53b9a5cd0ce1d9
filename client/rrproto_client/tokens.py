"""The short-lived token with which a device uploads by itself."""

import os

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rrproto.errors import InputError
from rrproto.protocol.identifiers import TaskId
from rrproto.protocol.sealing import UPLOAD_ID_BYTES, contributor_tag, round_label
from rrproto_client.config import ClientConfig

_AUDIENCE = "rrproto-shuffler"
_MAX_SECONDS = 3_600


def mint_token(
    config: ClientConfig,
    task_id: TaskId,
    round_number: int,
    user_id: str,
    seconds: int,
    now_ms: int,
) -> str:
    """Vouch for one user in one round, with the tag that any other way of reporting gives."""
    if config.device_key is None or not config.source:
        raise InputError("a device's token needs `source` and `device_key` in the client's config")
    if not 0 < seconds <= _MAX_SECONDS:
        raise InputError(f"a device's token lasts 1 to {_MAX_SECONDS:,} seconds")
    now = now_ms // 1000
    claims = {
        "iss": config.source,
        "aud": _AUDIENCE,
        "iat": now,
        "exp": now + seconds,
        "task": task_id.hex(),
        "round": round_number,
        "tag": contributor_tag(
            config.tag_secret, round_label(task_id, round_number), user_id
        ).hex(),
        "jti": os.urandom(UPLOAD_ID_BYTES).hex(),
    }
    return jwt.encode(claims, Ed25519PrivateKey.from_private_bytes(config.device_key), "EdDSA")


def read_token(token: str) -> tuple[TaskId, int]:
    """Return the task id and the round that a token is for. Only the shuffler can verify it."""
    try:
        claims = jwt.decode(token, options={"verify_signature": False})
        return TaskId(bytes.fromhex(claims["task"])), int(claims["round"])
    except (jwt.PyJWTError, KeyError, TypeError, ValueError, OverflowError):
        raise InputError("this is not a token from Client.device_token") from None
