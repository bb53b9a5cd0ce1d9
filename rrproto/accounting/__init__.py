"""The accountant: proven upper bounds on what shuffled reports reveal.

docs/accounting.md gives each bound with its argument. Importing this package loads no scipy.
"""

from rrproto.accounting.accountant import TOLERANCE, Bound, shuffled_epsilon
from rrproto.accounting.calibration import largest_local_epsilon
from rrproto.accounting.randomizers import ideal_randomizer, one_of

__all__ = [
    "TOLERANCE",
    "Bound",
    "ideal_randomizer",
    "largest_local_epsilon",
    "one_of",
    "shuffled_epsilon",
]
