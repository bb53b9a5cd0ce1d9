"""Why a call to a service failed. Like every RRProtoError, these are safe to log."""

from rrproto.errors import InputError, RRProtoError


class UnavailableError(RRProtoError):
    """A service cannot be reached, is too slow or is too busy. Trying again later may work."""


class FailedCallError(UnavailableError):
    """The shuffler is up, and failed at this one call."""


class BusyError(UnavailableError):
    """The shuffler takes reports, but not as fast as they come."""


class DeniedError(InputError):
    """A service does not accept the token, or this process may not call it. Waiting is no use."""


class UnknownTaskError(InputError):
    """No live task has the name."""


class RefusedError(RRProtoError):
    """A report was not taken, and sending it again will not help."""
