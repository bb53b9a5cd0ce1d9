"""Events: appended by any process of a host, folded and sealed by one at a time."""
