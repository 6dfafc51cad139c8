"""Blocks and warps in Numba's CUDA simulator, whose threads are real ones."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from traceback import walk_stack
from types import FrameType
from typing import Any

from ..emit.threads import WARP_THREADS

_POLL_SECONDS_PER_THREAD = 0.005  # or a large block's waiting threads starve its working ones
_NAP_SECONDS = 0.001


def _plain(numbers: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x.handle.item() if hasattr(x, "handle") else x for x in numbers)


class _Meeting:
    """One warp-wide operation: what each lane brought, and what the last to come made of it."""

    def __init__(self) -> None:
        self.brought: dict[int, Any] = {}
        self.done = threading.Event()
        self.result: Any = None


class SimulatedThread:
    """What the simulator lacks: warps, and memory that belongs to one block."""

    def __init__(self, thread: Any) -> None:
        self._thread = thread
        self._block = vars(thread._manager)
        self.index: int = thread.thread_id
        self.block_threads: int = math.prod(thread._manager._block_dim)
        self.state: dict[Hashable, Any] = defaultdict(int)  # this thread's own
        thread.is_alive = self._is_alive

    def _is_alive(self) -> bool:
        """The simulator asks this without pause, and would keep Python's lock from the threads."""
        if time.monotonic() > self._block.get("next_nap", 0):
            time.sleep(_NAP_SECONDS)
            self._block["next_nap"] = time.monotonic() + _NAP_SECONDS / 4
        return threading.Thread.is_alive(self._thread)

    @classmethod
    def current(cls) -> SimulatedThread | None:
        thread: Any = threading.current_thread()
        if not hasattr(thread, "threadIdx"):
            return None
        if not hasattr(thread, "memspace"):
            thread.memspace = cls(thread)
        return thread.memspace

    @property
    def warp_threads(self) -> int:
        """The threads in this warp: the last of a block may be short."""
        return min(WARP_THREADS, self.block_threads - self.index // WARP_THREADS * WARP_THREADS)

    def of_block(self, key: Hashable, create: Callable[[], Any]) -> Any:
        """The block's one object for this key."""
        objects = self._block.setdefault("memspace", {})
        return objects[key] if key in objects else objects.setdefault(key, create())

    def shared_place(self, address: int) -> Any:
        """Of the shared memory that the interpreter gave this block, that with this address."""
        objects = self._block.get("memspace", {}).copy()
        places = (x for key, x in objects.items() if type(key) is tuple and key[0] == "shared")
        return next((x for x in places if 0 <= address - x.start_address < x.memory.nbytes), None)

    def fail(self, error: Exception) -> None:
        """Have the launch raise an error from a place that cannot raise one itself."""
        self._thread.exception = self._thread.exception or (error, None)

    def sync_block(self) -> None:
        arrived = self._in_turn("barriers", set())
        arrived.add(self.index)
        self._thread.syncthreads()
        if len(arrived) < self.block_threads:
            self._raise_earlier_error()
            raise ValueError(
                f"Only {len(arrived)} of the block's {self.block_threads} threads made a "
                "block-wide call, but all must: take it out of the branch, or do not return early."
            )

    def block_agrees(self, numbers: Sequence[Any]) -> bool:
        """Whether the first thread to make this call of the block's gave the same."""
        given = _plain(numbers)
        return self._in_turn("calls", given) == given

    def _in_turn(self, kind: str, own: Any) -> Any:
        """What the first thread to get here brought, the nth time that it did."""
        self.state[kind] += 1
        return self.of_block(kind, dict).setdefault(self.state[kind], own)

    def meet(self, brought: Any, combine: Callable[[dict[int, Any]], Any]) -> Any:
        """Wait for the whole warp. The last to come runs `combine`, and all get its result."""
        warp, lane = divmod(self.index, WARP_THREADS)
        self.state["meetings"] += 1
        key = ("meeting", warp, self.state["meetings"])
        meeting = self.of_block(key, _Meeting)
        with self.of_block("lock", threading.Lock):
            meeting.brought[lane] = brought
            is_last = len(meeting.brought) == self.warp_threads
        if is_last:
            del self._block["memspace"][key]
            meeting.result = combine(meeting.brought)
            meeting.done.set()
        while not meeting.done.wait(_POLL_SECONDS_PER_THREAD * max(self.block_threads, 32)):
            self._refuse_deadlock(meeting, warp)
        return meeting.result

    def once_per_warp(self, work: Callable[[], Any], agreed: Sequence[Any]) -> Any:
        def run(brought: dict[int, Any]) -> Any:
            if len(brought) < WARP_THREADS:
                raise ValueError(
                    "A fragment needs a whole warp: launch blocks of a multiple of 32 threads."
                )
            if len(choices := set(brought.values())) > 1:
                raise ValueError(
                    f"The threads of a warp gave {sorted(choices)[:2]} for one fragment, but must "
                    "all give the same index, array and numbers: use the warp's number."
                )
            return work()

        return self.meet(_plain(agreed), run)

    def exchange(self, handle: Any, source_lane: Any) -> Any:
        brought = self.meet(handle, dict)
        return None if handle is None else brought.get(source_lane.item() % WARP_THREADS, handle)

    def _manager_variables(self) -> Any:
        """The simulator keeps its threads only in variables of the loop that polls them."""

        def find() -> FrameType:
            frames = (
                frame for top in sys._current_frames().values() for frame, _ in walk_stack(top)
            )
            return next(f for f in frames if f.f_code is self._thread._manager.run.__code__)

        if self._thread.abort:
            raise RuntimeError("Another thread of the block failed.")
        with self.of_block("lock", threading.Lock):  # so that one thread searches, not all
            return self.of_block("polling", find).f_locals

    def _raise_earlier_error(self) -> None:
        """It says more than its consequences do, and the simulator may have missed it."""
        for thread in list(self._manager_variables()["threads"]):
            if thread.exception:
                raise thread.exception[0]

    def _refuse_deadlock(self, meeting: _Meeting, warp: int) -> None:
        variables = self._manager_variables()
        # While it lets a barrier's threads go, one by one, the others only look stuck.
        if variables.get("livethreads") == variables.get("blockedthreads", ()):
            return
        self._raise_earlier_error()
        for thread in list(variables["threads"]):
            stuck = thread.syncthreads_blocked or not threading.Thread.is_alive(thread)
            if stuck and thread.thread_id // WARP_THREADS == warp and not meeting.done.is_set():
                raise ValueError(
                    f"Thread {thread.thread_id} left the kernel or went on to a barrier, but all "
                    "the threads of a warp must make a warp-wide call: take it out of the branch."
                )
