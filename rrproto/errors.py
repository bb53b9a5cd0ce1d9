"""Errors whose text is safe to show: it never holds an answer, an identity or a secret."""


class RRProtoError(Exception):
    """The base of every error that rrproto raises on purpose. Its text names the cause."""


class InputError(RRProtoError, ValueError):
    """An argument, a parameter, a file or a setting is not valid."""


class UntrustedTaskError(RRProtoError):
    """A task is wrongly signed, malformed or weaker than the reader's policy allows."""


class BudgetError(RRProtoError):
    """A budget does not exist, or cannot pay for a task."""


class SpoiledBatchError(RRProtoError):
    """A batch cannot give a sound estimate, so its round is withheld."""
