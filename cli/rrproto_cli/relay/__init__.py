"""The relay: the SDK behind HTTP and JSON, for backends in any language."""
