"""The analyzer, which knows what and never who. Internal: use the `rrproto` command."""
