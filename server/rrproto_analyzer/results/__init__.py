"""Releases for people and programs: the page, the CSV, their listener and who may read them."""
