"""What a service tells its operator: logs, metrics and probes."""
