"""Randomizers for one of k values."""
