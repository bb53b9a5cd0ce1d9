"""Number questions."""

from rrproto.questions.number.encoding import NumberQuestion

__all__ = ["NumberQuestion"]
