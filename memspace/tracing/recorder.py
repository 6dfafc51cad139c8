"""Notes each access that a simulated thread makes to global or shared memory."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import chain
from types import FrameType
from typing import Any

import numpy as np

from ..policies.atomics import AtomicPlan
from ..vector.backends.interpreter import Place
from ..vector.backends.simulator import SimulatedThread
from .paths import Paths
from .records import Access, Location, TraceError

MAX_ACCESSES = 1_000_000
UNNAMED_SHARED = "(shared)"


@dataclass
class Allocation:
    name: str
    space: str
    memory: np.ndarray  # contiguous; held, so that nothing else gets its addresses
    addresses: range = field(init=False)

    def __post_init__(self) -> None:
        start = self.memory.ctypes.data
        self.addresses = range(start, start + self.memory.nbytes)


@dataclass
class Log:
    """What the threads of one launch share."""

    arguments: list[Allocation]
    paths: Paths = field(default_factory=Paths)
    accesses: list[Access] = field(default_factory=list)
    left_out: set[Location] = field(default_factory=set)


_running = threading.local()


def current_recorder() -> Recorder | None:
    """None in a thread that is not being traced."""
    return getattr(_running, "recorder", None)


class Recorder:
    """Made in a simulated thread, for that thread."""

    def __init__(self, log: Log, block: int) -> None:
        thread = SimulatedThread.current()
        assert thread is not None
        self.thread, self._log, self._block = thread, log, block
        self._shared: dict[int, Allocation] = thread.of_block("traced allocations", dict)
        self._visits: Counter[Hashable] = Counter()
        self._host_thread: Any = threading.current_thread()

    def run(self, kernel: Callable[..., Any], args: tuple[Any, ...]) -> None:
        _running.recorder, self._entry = self, sys._getframe()
        sys.settrace(self._log.paths.follow)
        try:
            kernel(*args)
        finally:
            sys.settrace(None)

    def _stack(self) -> tuple[list[FrameType], list[FrameType]]:
        """The frames inside the user's innermost one, and the rest: innermost first."""
        frames = []
        frame: Any = sys._getframe(1)
        while frame is not self._entry:
            frames.append(frame)
            frame = frame.f_back
        is_users = (self._log.paths.outline(each).is_users for each in frames)
        split = next((n for n, found in enumerate(is_users) if found), len(frames) - 1)
        return frames[:split], frames[split:]

    def call_site(self) -> Hashable:
        """The user's running expression, whatever the turn of its loops."""
        frame = self._stack()[1][0]
        outline = self._log.paths.outline(frame)
        return id(outline), outline.site(frame)

    def add_shared(self, memory: np.ndarray) -> None:
        """Take note of a shared array, under the name that the user's line gives it."""
        frame = self._stack()[1][0]
        name = self._log.paths.outline(frame).assigned_name(frame) or UNNAMED_SHARED
        self._shared.setdefault(memory.ctypes.data, Allocation(name, "shared", memory))

    def _allocation(self, address: int) -> Allocation | None:
        """None for a thread's own memory and for constants."""
        for known in chain(self._log.arguments, list(self._shared.values())):
            if address in known.addresses:
                return known
        if place := self.thread.shared_place(address):
            found = Allocation(UNNAMED_SHARED, "shared", place.memory)
            return self._shared.setdefault(place.start_address, found)
        return None

    def policy_access(self, op: str, place: Place, nbytes: int, edge: bool) -> None:
        if isinstance(place.position, int):
            self.access(op, place.start_address + place.position, nbytes, edge)
        elif self._allocation(place.start_address):  # a fragment: one thread acts for its warp
            self._log.left_out.add(_location(self._stack()[1][0]))

    def access(self, op: str, address: int, nbytes: int, edge: bool = False) -> None:
        allocation = self._allocation(address)
        if allocation is None:
            return
        if len(self._log.accesses) >= MAX_ACCESSES:
            raise TraceError(
                f"The kernel made over {MAX_ACCESSES:,} accesses, the most that a trace holds: "
                "give it smaller inputs."
            )
        inner, outer = self._stack()
        # The CPU adds lane by lane and retries, where the GPU has one instruction.
        adding = next((f for f in inner if f.f_code is AtomicPlan._add.__code__), None)
        if adding:
            inner, edge = inner[inner.index(adding) :], adding.f_locals["edge"]
            if not edge:
                nbytes = adding.f_locals["self"].widest_add_bytes(allocation.space)
        call = tuple(self._log.paths.steps(outer))
        step = (tuple(self._log.paths.steps(inner)), op, allocation.space, nbytes, edge)
        visit = self._visits[call, step]
        self._visits[call, step] += 1
        if adding and (visit or address % nbytes):
            return
        self._log.accesses.append(
            Access(
                self._block,
                self.thread.index,
                call,
                (step, visit),
                _location(outer[0]),
                op,
                allocation.space,
                allocation.name,
                allocation.addresses.start,
                address,
                nbytes,
                edge,
                self._host_thread.barriers_passed,
                self.thread.state["meetings"],
            )
        )


def _location(frame: FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno)
