"""Comparing and pooling published releases. It reads nothing else, so it costs no budget."""
