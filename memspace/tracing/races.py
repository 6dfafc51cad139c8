"""Finds bytes that two threads write with no barrier between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from ..vector.emit.threads import WARP_THREADS
from .records import Access, Race, Writer


def _are_ordered(first: Access, second: Access) -> bool:
    if first.block != second.block:
        return False
    if first.thread == second.thread or first.block_barriers != second.block_barriers:
        return True
    in_one_warp = first.thread // WARP_THREADS == second.thread // WARP_THREADS
    return in_one_warp and first.warp_barriers != second.warp_barriers


def _clashes(accesses: Iterable[Access]) -> Iterator[tuple[int, Access, Access]]:
    """An address and two writes to it, of which at most one is atomic."""
    writes = [access for access in accesses if access.op != "load"]
    writes.sort(key=lambda each: (each.block, each.block_barriers, each.warp_barriers, each.thread))
    last_store: dict[Hashable, Access] = {}
    atomics_since: dict[Hashable, list[Access]] = defaultdict(list)
    for write in writes:
        owner = write.block if write.space == "shared" else None  # blocks reuse its addresses
        for address in range(write.address, write.address + write.nbytes):
            byte = owner, address
            rivals = [last_store[byte]] if byte in last_store else []
            if write.op == "atomic":
                atomics_since[byte].append(write)
            else:
                rivals += atomics_since.pop(byte, [])
                last_store[byte] = write
            yield from ((address, each, write) for each in rivals if not _are_ordered(each, write))


def find_races(accesses: Iterable[Access]) -> tuple[Race, ...]:
    """One for each array and pair of lines."""
    found: dict[Hashable, dict[int, tuple[Access, Access]]] = defaultdict(dict)
    for address, first, second in _clashes(accesses):
        key = first.space, first.array, frozenset((first.location, second.location))
        found[key].setdefault(address - first.array_address, (first, second))
    races = []
    for by_byte in found.values():
        first, second = by_byte[min(by_byte)]
        one, other = (Writer(each.block, each.thread, *each.location) for each in (first, second))
        races.append(Race(first.space, first.array, len(by_byte), min(by_byte), (one, other)))
    return tuple(races)
