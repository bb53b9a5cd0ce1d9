"""The client in an app's backend: its queue, outbox and background threads."""
