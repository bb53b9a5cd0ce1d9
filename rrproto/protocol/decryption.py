"""Undoing a seal. Only the analyzer, and the shuffler for its outer seal, may import this."""

from cryptography.hazmat.primitives import hpke

from rrproto.protocol.sealing import ALGORITHMS

decrypt = hpke.Suite(*ALGORITHMS).decrypt
