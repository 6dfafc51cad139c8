"""The `cuda` that a traced kernel sees: the simulator's, with memory and warps added."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda.simulator.kernelapi import FakeCUDAAtomic, FakeCUDAModule

from ..vector.backends.interpreter import unwritten_memory
from ..vector.emit.threads import WARP_THREADS, WHOLE_WARP
from ..vector.host_memory import aligned_empty
from .arrays import TracedArray, as_dtype, report
from .hardware import WAVEFRONT_BYTES
from .recorder import Recorder, current_recorder
from .records import TraceError

# The lane that each shuffle reads, from the caller's lane and its last argument.
SHUFFLES: dict[str, Callable[[int, int], int]] = {
    "shfl_sync": lambda lane, source: source % WARP_THREADS,
    "shfl_up_sync": lambda lane, distance: lane - distance,
    "shfl_down_sync": lambda lane, distance: lane + distance,
    "shfl_xor_sync": lambda lane, mask: lane ^ mask,
}
VOTES: dict[str, Callable[[dict[int, Any]], Any]] = {
    "all_sync": lambda votes: all(votes.values()),
    "any_sync": lambda votes: any(votes.values()),
    "ballot_sync": lambda votes: sum(1 << lane for lane, vote in votes.items() if vote),
}
HINTED_LOADS = ("ldca", "ldcg", "ldcs", "ldlu", "ldcv")
HINTED_STORES = ("stcg", "stcs", "stwb", "stwt")


def _recorder() -> Recorder:
    recorder = current_recorder()
    assert recorder is not None
    return recorder


def _meet(mask: int, brought: Any) -> dict[int, Any]:
    thread = _recorder().thread
    if ~int(mask) & (1 << thread.warp_threads) - 1:
        raise TraceError(
            f"The mask is {int(mask):#x}, but a trace runs warp-wide calls only for a whole warp."
        )
    return thread.meet(brought, dict)


def _shuffle(source: Callable[[int, int], int], mask: int, value: Any, operand: int) -> Any:
    lane = _recorder().thread.index % WARP_THREADS
    return _meet(mask, value).get(source(lane, int(operand)), value)


def _vote(count: Callable[[dict[int, Any]], Any], mask: int, vote: Any) -> Any:
    return count(_meet(mask, vote))


def _atomic(name: str, array: Any, *args: Any) -> Any:
    if isinstance(array, TracedArray):
        report("atomic", array.select((0,) * array.ndim if name == "compare_and_swap" else args[0]))
        array = array._ary
    return getattr(FakeCUDAAtomic(), name)(array, *args)


def _local_array(shape: Any, dtype: Any, alignment: int | None = None) -> np.ndarray:
    return aligned_empty(shape, as_dtype(dtype))


class _ThreadsOwn:
    """`threadIdx` or `blockIdx`, imported by name."""

    def __init__(self, cuda: TracedCuda, name: str) -> None:
        self._cuda, self._name = cuda, name

    def __getattr__(self, axis: str) -> int:
        return getattr(getattr(self._cuda, self._name), axis)


class TracedCuda(FakeCUDAModule):
    def __init__(self, grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int) -> None:
        super().__init__(grid, block, 0)
        self._dynamic_bytes = shared_bytes
        self._shared = SimpleNamespace(array=self.shared_array)
        self._local = SimpleNamespace(array=_local_array)
        self.local_array = _local_array  # numba-cuda-mlir's spelling, as is `shared_array`
        atomics = (name for name in vars(FakeCUDAAtomic) if not name.startswith("_"))
        self._atomic = SimpleNamespace(**{name: partial(_atomic, name) for name in atomics})
        self.__dict__.update(
            {name: partial(_shuffle, source) for name, source in SHUFFLES.items()}
            | {name: partial(_vote, count) for name, count in VOTES.items()}
            | dict.fromkeys(HINTED_LOADS, TracedArray.__getitem__)
            | dict.fromkeys(HINTED_STORES, TracedArray.__setitem__)
        )

    def shared_array(self, shape: Any, dtype: Any, alignment: int | None = None) -> TracedArray:
        recorder, dtype = _recorder(), as_dtype(dtype)
        is_dynamic = shape in (0, (0,))
        nbytes = self._dynamic_bytes if is_dynamic else int(np.prod(shape)) * dtype.itemsize
        key = "cuda.shared.array", None if is_dynamic else (recorder.call_site(), nbytes)
        memory = recorder.thread.of_block(key, partial(unwritten_memory, nbytes, WAVEFRONT_BYTES))
        recorder.add_shared(memory)
        items = memory[: nbytes - nbytes % dtype.itemsize].view(dtype)
        return TracedArray(items if is_dynamic else items.reshape(shape))

    def syncwarp(self, mask: int = WHOLE_WARP) -> None:
        _meet(mask, None)

    def nanosleep(self, nanoseconds: int) -> None:
        """A trace has no time."""

    def importable(self) -> dict[str, Any]:
        """The stand-ins for what a user may have imported from `cuda` by name."""
        own = {name: _ThreadsOwn(self, name) for name in ("threadIdx", "blockIdx")}
        names = {name for name in dir(self) if not name.startswith("_")} - {"laneid", *own}
        return own | {name: getattr(self, name) for name in names}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The simulator has no cuda.{name}, so this kernel cannot be traced.")
