"""Learning of the analyzer's tasks, and deciding which may run."""
