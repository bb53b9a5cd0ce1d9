"""Local randomizers, usable on numpy arrays with no service.

docs/mechanisms.md lists the public members of these names. The rest of the package is internal.
"""

from rrproto.mechanisms import designs
from rrproto.mechanisms.choice import frequency_mechanism
from rrproto.mechanisms.frequency.matrix import MatrixResponse
from rrproto.mechanisms.number.window import WindowResponse

__all__ = ["MatrixResponse", "WindowResponse", "designs", "frequency_mechanism"]
