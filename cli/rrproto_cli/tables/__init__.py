"""The one reader of users' files. docs/files.md describes what it accepts."""

from rrproto_cli.tables.answers import AnswerFile, Block, check_file, read_answers
from rrproto_cli.tables.plain import read_column, read_matrix

__all__ = ["AnswerFile", "Block", "check_file", "read_answers", "read_column", "read_matrix"]
