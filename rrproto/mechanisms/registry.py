"""Every mechanism that a task may name."""

from rrproto.errors import InputError
from rrproto.mechanisms.affine import AffineSubset
from rrproto.mechanisms.base import Mechanism, Parameters
from rrproto.mechanisms.hashing import LocalHashing
from rrproto.mechanisms.krr import KaryResponse
from rrproto.mechanisms.matrix import MatrixResponse
from rrproto.mechanisms.prefix import PrefixExtension
from rrproto.mechanisms.sampled_coordinate import SampledCoordinate
from rrproto.mechanisms.secure_sum import SecureSum
from rrproto.mechanisms.subset import SubsetSelection
from rrproto.mechanisms.top_coordinates import TopCoordinates
from rrproto.mechanisms.unary import OptimizedUnary, SymmetricUnary
from rrproto.mechanisms.window import WindowResponse

_CLASSES: list[type[Mechanism]] = [
    KaryResponse,
    SubsetSelection,
    AffineSubset,
    LocalHashing,
    OptimizedUnary,
    SymmetricUnary,
    MatrixResponse,
    WindowResponse,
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
