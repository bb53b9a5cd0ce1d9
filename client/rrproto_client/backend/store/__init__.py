"""All that a backend keeps: claims, sealed uploads, summaries and idempotency keys."""
