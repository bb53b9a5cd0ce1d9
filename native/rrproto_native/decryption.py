"""The half that only `rrproto.protocol.decryption` may import."""

from rrproto_native._hpke import decrypt as decrypt
