"""What the parties agree on: the signed task, sealing, the batch, the release and their limits."""
