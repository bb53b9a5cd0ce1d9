"""Bearer tokens. A service stores only their hashes."""

import hashlib
import secrets


def new_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def hash_token(token: str) -> bytes:
    # A token has 256 random bits, so a fast hash leaves nothing to guess.
    return hashlib.sha256(token.encode(errors="replace")).digest()
