"""The half that any party may import."""

from rrproto_native._hpke import encrypt as encrypt
