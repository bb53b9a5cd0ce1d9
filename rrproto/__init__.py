"""What all parties share: mechanisms, the accountant, tasks and the wire contract."""
