"""Boolean and category questions."""

from rrproto.questions.category.encoding import BooleanQuestion, CategoryQuestion

__all__ = ["BooleanQuestion", "CategoryQuestion"]
