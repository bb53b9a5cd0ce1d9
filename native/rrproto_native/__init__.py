"""AWS-LC's HPKE for rrproto, which uses it wherever it is installed."""
