"""The whole system on one machine, for `demo`, `run` and tests."""
