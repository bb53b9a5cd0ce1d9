"""A release as words, figures, a page and CSV, for the terminal and the listener alike."""
