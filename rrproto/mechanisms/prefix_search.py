"""Finding frequent strings in the reports of prefix extension.

Three disjoint sets of reports do three jobs for each string. Those at its own positions propose
it, those at later even positions confirm it, and those at later odd positions measure it. So a
test owes nothing to the search's luck, nor an estimate to either.
"""

import codecs
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rrproto.mechanisms.base import Reports, ReportStream
from rrproto.mechanisms.packing import blocks
from rrproto.mechanisms.prefix import PADDING, Opened, PrefixExtension, fingerprints, pad

# The chance that a release lists even one string that nobody holds.
FALSE_DISCOVERY_LEVEL = 0.01
# These two bound the hashes that are tried on one report.
BEAM = 1_000
MAX_STRINGS = 2_000

_BLOCK_SIZE = 1 << 15
_FINDING_CHANCE = 0.9


class Measured(NamedTuple):
    """Of `reports` reports that bear on a string, `hits` support it."""

    string: bytes
    hits: int
    reports: int


class _Proposal(NamedTuple):
    string: bytes
    score: float
    # Its part of the false-discovery level.
    level: float


def find_strings(mechanism: PrefixExtension, read: ReportStream) -> tuple[list[Measured], Measured]:
    """Return the confirmed strings, which are valid UTF-8, and the empty string's measure."""
    from scipy.stats import binom

    proposals = sorted(_search(mechanism, read), key=lambda each: -each.score)[:MAX_STRINGS]
    strings = [b"", *(proposal.string for proposal in proposals)]
    hits, reports = _count_support(mechanism, read, strings)
    tested, trials = hits[1:, ::2].sum(axis=1), reports[1:, ::2].sum(axis=1)
    chances = binom.sf(tested - 1, trials, mechanism.noise)
    empty, *measured = map(
        Measured, strings, hits[:, 1::2].sum(axis=1).tolist(), reports[:, 1::2].sum(axis=1).tolist()
    )
    confirmed = chances <= np.array([proposal.level for proposal in proposals])
    return [each for each in itertools.compress(measured, confirmed) if each.reports], empty


def findable_share(mechanism: PrefixExtension, reports: float) -> float | None:
    """Return the least share at which a string of `max_bytes` is found nine times in ten.

    It takes more common prefixes to fill at most half of the beam. None if no share is enough.
    """
    from scipy.optimize import brentq
    from scipy.stats import binom

    length, noise = mechanism.max_bytes, mechanism.noise
    searching = int(reports / mechanism.positions)
    confirming = searching * (mechanism.positions - length) // 2
    # The counts to exceed: noise may fill the other half of the beam, and must fail the test.
    beam_cut = binom.isf(1 / 2 / 256, searching, noise)
    test_cut = binom.isf(FALSE_DISCOVERY_LEVEL / length / BEAM, confirming, noise)

    def surplus(share: float) -> float:
        support = noise + share * mechanism.signal
        proposed = binom.sf(beam_cut, searching, support) ** length
        return float(proposed * binom.sf(test_cut, confirming, support)) - _FINDING_CHANCE

    if not searching or surplus(1.0) <= 0:
        return None
    return float(brentq(surplus, 0, 1))


def _search(mechanism: PrefixExtension, read: ReportStream) -> list[_Proposal]:
    """Extend the best prefixes by a byte at a time, reading the reports once for each position."""
    proposals: list[_Proposal] = []
    beam = [b""]
    for position in range(mechanism.max_bytes):
        counts, reports = _count_extensions(mechanism, read, position, beam)
        finished: dict[bytes, int] = {}
        prefixes, beam = beam, []
        for place in np.argsort(-counts, kind="stable"):
            if not counts[place] or len(beam) + len(finished) == BEAM:
                break
            prefix, byte = prefixes[place // 256], int(place % 256)
            string = prefix if byte == PADDING else prefix + bytes([byte])
            ends = byte == PADDING or len(string) == mechanism.max_bytes
            if not string or not _is_utf8(string, whole=ends):
                continue
            if ends:
                finished[string] = int(counts[place])
            else:
                beam.append(string)
        # Bonferroni within each position, whose count of tests no later report can influence.
        proposals += [
            _Proposal(
                string, count / reports, FALSE_DISCOVERY_LEVEL / mechanism.max_bytes / len(finished)
            )
            for string, count in finished.items()
        ]
        if not beam:
            break
    return proposals


def _is_utf8(string: bytes, *, whole: bool) -> bool:
    try:
        codecs.utf_8_decode(string, "strict", whole)
    except UnicodeDecodeError:
        return False
    return True


def _count_extensions(
    mechanism: PrefixExtension, read: ReportStream, position: int, prefixes: Sequence[bytes]
) -> tuple[NDArray[np.int64], int]:
    """Count the reports at a position that support each prefix and next byte, and all of them."""
    prints = fingerprints(prefixes)
    shift = 64 - mechanism.symbol_bits
    counts, total = np.zeros(256 * len(prefixes), dtype=np.int64), 0
    for batch in read():
        for opened in _at_position(batch, position):
            reports = len(opened.symbols)
            total += reports
            for block in blocks(len(prints), reports, _BLOCK_SIZE):
                said = mechanism.next_bytes(opened, prints[block]).ravel()
                places = np.flatnonzero(said <= np.uint64((256 << shift) - 1))
                following = (said[places] >> np.uint64(shift)).view(np.int64)
                np.add.at(counts, (block.start + places // reports) * 256 + following, 1)
    return counts, total


def _count_support(
    mechanism: PrefixExtension, read: ReportStream, strings: Sequence[bytes]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each string and each position after the one that proposed it: hits, and reports."""
    ends = np.array([min(len(string), mechanism.max_bytes - 1) for string in strings])
    positions = range(mechanism.positions)
    ended = [np.flatnonzero(ends < position) for position in positions]
    prints = [fingerprints(pad(strings[row], at) for row in ended[at]) for at in positions]
    shift = np.uint64(64 - mechanism.symbol_bits)
    hits, reports = np.zeros((2, len(strings), len(positions)), dtype=np.int64)
    for batch in read():
        for position in positions:
            rows = ended[position]
            for opened in _at_position(batch, position):
                count = len(opened.symbols)
                reports[rows, position] += count
                for block in blocks(len(rows), count, _BLOCK_SIZE):
                    said = mechanism.next_bytes(opened, prints[position][block])
                    said >>= shift
                    supported = rows[block][np.flatnonzero(said == PADDING) // count]
                    np.add.at(hits[:, position], supported, 1)
    return hits, reports


def _at_position(batch: Reports, position: int) -> list[Opened]:
    reports = batch[batch[:, 0] == position]
    return [Opened.of(reports[block]) for block in blocks(len(reports), 1, _BLOCK_SIZE)]
