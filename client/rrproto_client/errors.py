"""Why a call to a service failed. Like every RRProtoError, these are safe to log."""

from rrproto.errors import InputError, RRProtoError


class UnavailableError(RRProtoError):
    """A service cannot be reached, is too slow or is too busy. Trying again later may work."""


class FailedCallError(UnavailableError):
    """The shuffler is up, and failed at this one call."""


class DeniedError(InputError):
    """A service does not accept the token."""


class UnknownTaskError(InputError):
    """No live task has the name."""


class RefusedError(RRProtoError):
    """A report was not taken, and sending it again will not help."""
