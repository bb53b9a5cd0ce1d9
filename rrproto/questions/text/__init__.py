"""Text questions."""

from rrproto.questions.text.encoding import TextQuestion

__all__ = ["TextQuestion"]
