"""The hashes that order a batch."""

from rrproto_native._rust import keyed_hashes as keyed_hashes
