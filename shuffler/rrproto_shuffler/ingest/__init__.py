"""Taking uploads from sources and devices."""
