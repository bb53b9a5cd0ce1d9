"""Mechanisms for sets of values."""
