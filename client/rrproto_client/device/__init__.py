"""The client on a person's own device."""
