"""The plain records of a trace: from one thread's access, to a warp's request, to a line."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from . import hardware

OPS = ("load", "store", "atomic")
SPACES = ("global", "shared")


class TraceError(ValueError):
    """The launch cannot be traced."""


class Location(NamedTuple):
    file: str
    line: int


class Access(NamedTuple):
    """One thread's access. Threads of a warp with an equal `step` make it together."""

    block: int
    thread: int
    call: Hashable  # which execution of which expression in the user's code
    step: Hashable  # and which access within it
    location: Location
    op: str
    space: str
    array: str
    array_address: int
    address: int
    nbytes: int
    edge: bool
    block_barriers: int  # those that the thread has passed
    warp_barriers: int


@dataclass(frozen=True)
class Request:
    """One instruction, as one warp ran it."""

    block: int
    warp: int
    op: str
    space: str
    nbytes: int  # for each thread
    addresses: Mapping[int, int]  # by lane: bytes from the start of the allocation

    @cached_property
    def sectors(self) -> int:
        if self.space != "global":
            return 0
        return hardware.sector_touches(self.addresses, self.nbytes, self.op).total()

    @cached_property
    def ideal_sectors(self) -> int:
        if self.space != "global":
            return 0
        return hardware.ideal_sectors(self.addresses, self.nbytes, self.op)

    @cached_property
    def phase_ways(self) -> tuple[int, ...]:
        """The passes over the banks that each group of lanes needs."""
        if self.space != "shared":
            return ()
        phases = hardware.phases(self.addresses, self.nbytes, self.op)
        turns = (hardware.bank_turns(phase, self.nbytes, self.op) for phase in phases)
        return tuple(max(by_bank.values()) for by_bank in turns)

    @property
    def wavefronts(self) -> int:
        return sum(self.phase_ways)

    @property
    def bank_conflicts(self) -> int:
        return self.wavefronts - len(self.phase_ways)

    @property
    def conflict_ways(self) -> int:
        return max(self.phase_ways, default=0)


class Totals:
    """Sums over some requests."""

    requests: tuple[Request, ...]

    @property
    def sectors(self) -> int:
        """The 32-byte sectors of global memory that the requests touched."""
        return sum(request.sectors for request in self.requests)

    @property
    def ideal_sectors(self) -> int:
        """The sectors if each request's bytes were contiguous and aligned."""
        return sum(request.ideal_sectors for request in self.requests)

    @property
    def wavefronts(self) -> int:
        """The passes over shared memory's banks."""
        return sum(request.wavefronts for request in self.requests)

    @property
    def bank_conflicts(self) -> int:
        """The wavefronts that conflicts added."""
        return sum(request.bank_conflicts for request in self.requests)

    @property
    def conflict_ways(self) -> int:
        """The worst conflict: 1 is none, and 0 is no shared access."""
        return max((request.conflict_ways for request in self.requests), default=0)


@dataclass(frozen=True)
class Line(Totals):
    """A source line's accesses of one kind to one array."""

    file: str
    line: int
    source: str
    op: str
    space: str
    array: str
    nbytes: int
    edge: bool
    calls: int  # the times that a thread ran the expression, on any path
    edge_calls: int  # those that came here, if this is an edge path
    requests: tuple[Request, ...] = field(repr=False)

    @property
    def worst_request(self) -> Request:
        def waste(request: Request) -> tuple[int, int, int]:
            return request.conflict_ways, request.sectors - request.ideal_sectors, request.sectors

        return max(self.requests, key=waste)


class Writer(NamedTuple):
    block: int
    thread: int
    file: str
    line: int


@dataclass(frozen=True)
class Race:
    """Bytes that two lines, or one, wrote from different threads with no barrier between."""

    space: str
    array: str
    byte_count: int
    first_byte: int  # from the start of the allocation
    writers: tuple[Writer, Writer]  # of that byte
