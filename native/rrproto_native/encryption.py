"""The half that any party may import."""

from rrproto_native._rust import encrypt as encrypt
