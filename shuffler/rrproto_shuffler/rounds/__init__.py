"""From stored contributions to a delivered batch: close, deduplicate, permute, deliver."""
