"""Registering tasks, and following the shuffler's word on them."""
