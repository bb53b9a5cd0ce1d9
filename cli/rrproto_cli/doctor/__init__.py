"""The checks of `rrproto doctor`, for each party."""
