"""The shuffler, which knows who and never what. Internal: use the `rrproto` command."""
