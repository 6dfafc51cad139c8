"""Runs a block on the simulator's threads, sleeping where its own manager would poll."""

from __future__ import annotations

from queue import SimpleQueue

import numpy as np
from numba.cuda.simulator.kernel import BlockManager, BlockThread


class _Thread(BlockThread):
    barriers_passed = 0

    def run(self) -> None:
        try:
            self._target()
        except BaseException as error:
            error.add_note(f"In thread {self.threadIdx} of block {self.blockIdx}.")
            self.exception = error, None  # as the simulator keeps it
        self._manager.stopped.put(self)

    def syncthreads(self) -> None:
        self.syncthreads_blocked = True
        self._manager.stopped.put(self)
        if not self.abort:
            self.syncthreads_event.wait()
            self.syncthreads_event.clear()
        if self.abort:
            raise RuntimeError("Another thread of the block failed.")
        self.barriers_passed += 1


def _release(threads: list[_Thread]) -> None:
    # All are unmarked before any runs, or it might take its neighbours for stuck.
    for thread in threads:
        thread.syncthreads_blocked = False
    for thread in threads:
        thread.syncthreads_event.set()


class Block(BlockManager):
    def run(self, position: tuple[int, ...]) -> None:
        self.stopped: SimpleQueue[_Thread] = SimpleQueue()  # at a barrier, or for good
        threads = []  # `SimulatedThread` looks for this variable when a warp seems stuck
        try:
            for index in np.ndindex(self._block_dim[::-1]):
                thread = _Thread(self._f, self, position, index[::-1], False)
                thread.start()
                threads.append(thread)
            running = threads
            while running:
                stopped = [self._next_stopped() for _ in running]
                running = [thread for thread in stopped if thread.syncthreads_blocked]
                _release(running)
        finally:
            for thread in threads:
                thread.abort = True
            _release(threads)

    def _next_stopped(self) -> _Thread:
        thread = self.stopped.get()
        if thread.exception:
            raise thread.exception[0]
        return thread
