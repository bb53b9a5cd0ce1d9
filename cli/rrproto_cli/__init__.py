"""The `rrproto` command."""
