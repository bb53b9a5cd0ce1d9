"""Vector questions."""

from rrproto.questions.vector.encoding import VectorQuestion

__all__ = ["VectorQuestion"]
