"""Randomizers for a string."""
