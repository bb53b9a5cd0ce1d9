"""The one reader of users' files. Internal: docs/files.md describes what it accepts."""

from rrproto_cli.tables.answers import check_file as check_file
