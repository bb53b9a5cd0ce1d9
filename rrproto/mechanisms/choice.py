"""Which mechanisms, of which shapes, are worth comparing at a local epsilon."""

import math
from collections.abc import Callable, Sequence

from rrproto.errors import InputError
from rrproto.limits import MAX_DOMAIN_SIZE
from rrproto.mechanisms.affine import AffineSubset, next_prime
from rrproto.mechanisms.counting import MAX_DECODING_STEPS, SymmetricMechanism
from rrproto.mechanisms.hashing import MAX_HASH_BITS, LocalHashing
from rrproto.mechanisms.krr import KaryResponse
from rrproto.mechanisms.parameters import check_range
from rrproto.mechanisms.subset import MAX_MASK_BITS, SubsetSelection
from rrproto.mechanisms.unary import OptimizedUnary, SymmetricUnary
from rrproto.mechanisms.weights import check_epsilon
from rrproto.mechanisms.window import WindowResponse

# Shuffling hides wider subsets better, so under a central promise the best width is not the
# local optimum. These multiples of it are offered as well.
_WIDTH_FACTORS = (0.5, 2.0)


def frequency_mechanism(
    domain_size: int, local_epsilon: float, name: str = "auto"
) -> SymmetricMechanism:
    """Return the mechanism with the least error for inputs from 0 to `domain_size` - 1.

    `name` narrows the choice to krr, subset, hashing, oue or sue. Raises InputError.
    """
    return frequency_candidates(domain_size, local_epsilon, name)[0]


def frequency_candidates(
    domain_size: int, local_epsilon: float, name: str = "auto"
) -> list[SymmetricMechanism]:
    """List a few mechanisms for shares, from the least error at this local epsilon."""
    check_range("domain_size", domain_size, 2, MAX_DOMAIN_SIZE)
    check_epsilon(local_epsilon)
    if name not in _FAMILIES:
        raise InputError(
            f"mechanism {name!r} cannot be chosen for shares; use one of {', '.join(_FAMILIES)}"
        )
    found = _FAMILIES[name](domain_size, local_epsilon)
    return sorted(found, key=lambda mechanism: mechanism.share_variance(1, domain_size))


def window_candidates(
    local_epsilon: float, groups: int, optional: bool, name: str = "auto"
) -> list[WindowResponse]:
    """List a few mechanisms for a mean, from the least error at this local epsilon."""
    if name == "duchi":
        return [WindowResponse.with_shape(local_epsilon, 2, 1, groups, optional)]
    if name not in ("auto", "window"):
        raise InputError(
            f"mechanism {name!r} cannot estimate a mean without bins; use auto, window or duchi"
        )
    # The best shapes for a little less epsilon have fewer outputs, which shuffling hides better.
    shapes = [
        WindowResponse.for_epsilon(local_epsilon * part, groups, optional)
        for part in (1, 0.85, 0.7)
    ]
    return list(dict.fromkeys(shape.at_epsilon(local_epsilon) for shape in shapes))


def _auto(domain_size: int, local_epsilon: float) -> Sequence[SymmetricMechanism]:
    ratio = math.exp(local_epsilon)
    found: list[SymmetricMechanism] = [KaryResponse.for_epsilon(domain_size, local_epsilon)]
    # Both have nearly the same error; decoding takes k/E steps for one and E for the other.
    if domain_size > MAX_MASK_BITS and domain_size / (ratio + 1) > max(ratio + 1, 256):
        return [*found, *_hashing(domain_size, local_epsilon)]
    subsets = _subsets(domain_size, local_epsilon)
    return found + [subset for subset in subsets if subset.subset_size > 1]


def _subsets(domain_size: int, local_epsilon: float) -> Sequence[SubsetSelection | AffineSubset]:
    small = domain_size <= MAX_MASK_BITS
    among = domain_size if small else next_prime(domain_size)
    best = among / (math.exp(local_epsilon) + 1)
    near = [math.floor(best), math.ceil(best)] if best < 8 else [round(best)]
    sizes = {
        min(max(size, 1), among // 2, MAX_DECODING_STEPS)
        for size in near + [round(best * factor) for factor in _WIDTH_FACTORS]
    }
    kind = SubsetSelection if small else AffineSubset
    return [kind.with_shape(local_epsilon, domain_size, size) for size in sorted(sizes)]


def _hashing(domain_size: int, local_epsilon: float) -> Sequence[LocalHashing]:
    best = round(math.log2(math.exp(local_epsilon) + 1))
    sizes = {min(max(bits, 1), MAX_HASH_BITS) for bits in (best - 1, best, best + 1)}
    return [LocalHashing.with_shape(local_epsilon, domain_size, bits) for bits in sorted(sizes)]


_FAMILIES: dict[str, Callable[[int, float], Sequence[SymmetricMechanism]]] = {
    "auto": _auto,
    "krr": lambda size, epsilon: [KaryResponse.for_epsilon(size, epsilon)],
    "subset": _subsets,
    "hashing": _hashing,
    "oue": lambda size, epsilon: [OptimizedUnary.for_epsilon(size, epsilon)],
    "sue": lambda size, epsilon: [SymmetricUnary.for_epsilon(size, epsilon)],
}
