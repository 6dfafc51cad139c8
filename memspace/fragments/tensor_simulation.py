"""Tensor memory in the CUDA simulator."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..vector.emit.builder import cpu
from ..vector.emit.threads import WARP_THREADS
from ..vector.emit.values import Number, Value, as_value
from ..vector.scalars import int64, uint32
from .instructions import TENSOR_LANES, TENSOR_SHIFT_COLUMNS

_UNWRITTEN = 0xFFFFFFFF  # NaN as a float32, so that a read of it shows
_NO_WARP = -1
_LEAK_REPORT = "tensor memory's leak report"  # in a thread's state, once it has allocated

Cells = tuple[Value, Value]  # a lane and a column for each of a thread's registers


class UnknownCells:
    """While a compiler only finds types, nothing happens."""

    was_allocated = False

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: None


@dataclass(frozen=True)
class SimulatedCells:
    """One thread's way to its block's tensor memory."""

    thread: Any
    words: np.ndarray
    storing_warps: np.ndarray  # for each cell, the warp whose store has not been waited for

    @classmethod
    def of(cls, columns: int) -> Any:
        thread, shape = cpu().simulated_thread(), (TENSOR_LANES, columns)
        if thread.state is None:
            return UnknownCells()

        def create() -> tuple[np.ndarray, np.ndarray]:
            return np.full(shape, _UNWRITTEN, np.uint32), np.full(shape, _NO_WARP)

        return cls(thread, *thread.of_block("tensor memory", create))

    @property
    def was_allocated(self) -> bool:
        return _LEAK_REPORT in self.thread.state

    @property
    def _warp(self) -> int:
        return self.thread.index // WARP_THREADS

    def allocate(self, allocation: Any, leak: Exception) -> None:
        """The allocation is dropped when the function that holds it returns."""
        self.thread.state[_LEAK_REPORT] = weakref.finalize(allocation, self.thread.fail, leak)

    def free(self) -> None:
        self.thread.state[_LEAK_REPORT].detach()

    def _meet(self, *agreed: Number) -> None:
        self.thread.once_per_warp(lambda: None, agreed)

    def _settled(self, name: str, origin: tuple[Number, ...], cells: Cells) -> tuple[Any, ...]:
        """The cells as an index, once the warp has met. On the GPU an unsettled one is a race."""
        index = tuple(axis.handle for axis in cells)
        self._meet(*origin)
        if (self.storing_warps[index] != _NO_WARP).any():
            raise ValueError(
                f"{name}: a store with wait=False is still writing these cells: call wait() first."
            )
        return index

    def load(self, name: str, origin: tuple[Number, ...], cells: Cells) -> np.ndarray:
        return self.words[self._settled(name, origin, cells)]

    def store(self, name: str, origin: tuple[Number, ...], cells: Cells, words: Value) -> None:
        index = self._settled(name, origin, cells)
        self.words[index], self.storing_warps[index] = words.view(uint32).handle, self._warp

    def wait(self) -> None:
        def settle() -> None:
            self.storing_warps[self.storing_warps == self._warp] = _NO_WARP

        self.thread.once_per_warp(settle, ())

    def shift_down(self, column: Number) -> None:
        """Between barriers. In each group of 32, a lane takes the next one's cells."""
        first = as_value(column, int64).handle.item()
        self.thread.state["shifts"] += 1
        if self.thread.of_block(("shift", self.thread.state["shifts"]), lambda: first) != first:
            raise ValueError("TensorMemory.shift_down: the block's threads must give one column.")
        if self.thread.index == 0:
            groups = self.words.reshape(-1, WARP_THREADS, self.words.shape[1])
            strip = groups[..., first : first + TENSOR_SHIFT_COLUMNS]
            strip[:, :-1] = strip[:, 1:].copy()
