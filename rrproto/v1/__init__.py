"""Generated from proto/rrproto/v1 by `make proto`."""
