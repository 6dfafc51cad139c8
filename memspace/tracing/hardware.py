"""What one warp's request costs. Addresses are in bytes, by lane; an idle lane has no entry."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from ..vector.emit.threads import WARP_THREADS

SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4
WAVEFRONT_BYTES = BANKS * BANK_BYTES

Addresses = Mapping[int, int]


def units(address: int, nbytes: int, unit_bytes: int) -> range:
    """The sectors, or the words, that an access touches."""
    return range(address // unit_bytes, (address + nbytes - 1) // unit_bytes + 1)


def sector_touches(addresses: Addresses, nbytes: int, op: str) -> Counter[int]:
    """How often each sector is touched: once, but that atomics on one address take turns."""
    touches: Counter[int] = Counter()
    for address, lanes in Counter(addresses.values()).items():
        for sector in units(address, nbytes, SECTOR_BYTES):
            touches[sector] = max(touches[sector], lanes if op == "atomic" else 1)
    return touches


def ideal_sectors(addresses: Addresses, nbytes: int, op: str) -> int:
    """The fewest that could hold the bytes. Lanes share an address, but for atomics."""
    count = len(addresses if op == "atomic" else set(addresses.values()))
    return -(-count * nbytes // SECTOR_BYTES)


def phase_lanes(addresses: Addresses, nbytes: int, op: str) -> int:
    """The consecutive lanes that shared memory serves at once. Only they can conflict."""

    def is_paired(distance: int) -> bool:
        return all(addresses.get(lane ^ distance, own) == own for lane, own in addresses.items())

    # Where all lanes read what their neighbour, or next but one, reads, twice as many fit.
    sharing = 2 if op == "load" and (is_paired(1) or is_paired(2)) else 1
    return min(WAVEFRONT_BYTES // nbytes * sharing, WARP_THREADS)


def phases(addresses: Addresses, nbytes: int, op: str) -> list[Addresses]:
    lanes = phase_lanes(addresses, nbytes, op)
    groups: dict[int, dict[int, int]] = defaultdict(dict)
    for lane, address in sorted(addresses.items()):
        groups[lane // lanes][lane] = address
    return list(groups.values())


def bank_turns(phase: Addresses, nbytes: int, op: str) -> Counter[int]:
    """The words that a phase needs from each bank. Lanes share a word, but for atomics."""
    words = [word for start in phase.values() for word in units(start, nbytes, BANK_BYTES)]
    return Counter(word % BANKS for word in (words if op == "atomic" else set(words)))
