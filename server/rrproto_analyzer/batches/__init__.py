"""From a delivered batch to a release: receive, decrypt, estimate, publish."""
