"""Plumbing for both services. Internal: nothing here is a public interface."""
