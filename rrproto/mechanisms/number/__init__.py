"""Randomizers for a bounded number."""
