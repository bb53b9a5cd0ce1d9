"""The one reader of users' files. Internal: docs/files.md describes what it accepts."""
