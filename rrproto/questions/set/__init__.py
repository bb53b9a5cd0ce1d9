"""Set questions."""

from rrproto.questions.set.encoding import SetQuestion

__all__ = ["SetQuestion"]
