"""Every mechanism that a task may name."""

from rrproto.errors import InputError
from rrproto.mechanisms.base import Mechanism, Parameters
from rrproto.mechanisms.frequency.affine import AffineSubset
from rrproto.mechanisms.frequency.hashing import LocalHashing
from rrproto.mechanisms.frequency.krr import KaryResponse
from rrproto.mechanisms.frequency.matrix import MatrixResponse
from rrproto.mechanisms.frequency.subset import SubsetSelection
from rrproto.mechanisms.frequency.unary import OptimizedUnary, SymmetricUnary
from rrproto.mechanisms.number.window import WindowResponse
from rrproto.mechanisms.set.ball import HammingBall
from rrproto.mechanisms.text.prefix import PrefixExtension
from rrproto.mechanisms.vector.sampled_coordinate import SampledCoordinate
from rrproto.mechanisms.vector.secure_sum import SecureSum
from rrproto.mechanisms.vector.top_coordinates import TopCoordinates

_CLASSES: list[type[Mechanism]] = [
    KaryResponse,
    SubsetSelection,
    AffineSubset,
    LocalHashing,
    OptimizedUnary,
    SymmetricUnary,
    MatrixResponse,
    WindowResponse,
    HammingBall,
    PrefixExtension,
    TopCoordinates,
    SampledCoordinate,
    SecureSum,
]
MECHANISMS = {mechanism.name: mechanism for mechanism in _CLASSES}


def build_mechanism(name: str, parameters: Parameters) -> Mechanism:
    """Rebuild a task's mechanism, validating every parameter. Raises InputError."""
    if name not in MECHANISMS:
        raise InputError(f"a mechanism is not one of {', '.join(MECHANISMS)}; upgrade rrproto")
    return MECHANISMS[name].from_parameters(parameters)
