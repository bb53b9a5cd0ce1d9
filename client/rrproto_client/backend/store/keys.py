"""Idempotency keys. One is stored in the transaction that stores its request."""

import hmac
from hashlib import sha256
from typing import NamedTuple, Self

from rrproto_client.backend.store.connection import Transaction
from rrproto_client.errors import KeyReusedError


class RequestKey(NamedTuple):
    scope: str
    digest: str
    body: bytes

    @classmethod
    def of(cls, scope: str, key: str, body_digest: bytes, secret: bytes) -> Self:
        # Keyed, or whoever reads the store could try out answers until the digest matches.
        body = hmac.digest(secret, b"rrproto/v1/request-body" + body_digest, "sha256")[:16]
        return cls(scope, sha256(key.encode(errors="surrogatepass")).hexdigest()[:32], body)

    def first_round(self, transaction: Transaction) -> int | None:
        """What `keep` was given, or None for a new key. Raises KeyReusedError."""
        query = "SELECT body, round FROM request_keys WHERE scope = ? AND digest = ?"
        for body, round_id in transaction.run(query, self.scope, self.digest):
            if body not in (None, self.body):  # a key that was taken over has none
                raise KeyReusedError(
                    "this Idempotency-Key came before with another body; give each request its own"
                )
            return int(round_id)
        return None

    def keep(self, transaction: Transaction, now_ms: int, round_id: int = 0) -> None:
        transaction.insert(
            """INSERT INTO request_keys VALUES {} ON CONFLICT (scope, digest)
            DO UPDATE SET at_ms = excluded.at_ms, round = excluded.round""",
            [(*self, now_ms, round_id)],
        )
