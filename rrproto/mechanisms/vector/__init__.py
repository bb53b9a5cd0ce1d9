"""Randomizers for a vector."""
