"""The half that only `rrproto.protocol.decryption` may import."""

from rrproto_native._rust import decrypt as decrypt
