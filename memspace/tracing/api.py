"""`trace`: one launch in the simulator, watched."""

from __future__ import annotations

import inspect
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..policies.shared import MAX_SHARED_BYTES
from ..tiles.team import MAX_BLOCK_THREADS
from ..vector.backends import interpreter
from ..vector.backends.jitted import python_function
from .arguments import DeviceMemory
from .arrays import TracedArray
from .grouping import group_lines
from .races import find_races
from .rebinding import Rebinder
from .recorder import Log, Recorder, current_recorder
from .records import TraceError
from .result import Trace

MAX_THREADS = 16_384
_ONE_AT_A_TIME = threading.Lock()


def trace(kernel: Any, grid: Any, block: Any, *args: Any, shared_bytes: int = 0) -> Trace:
    """Run `kernel[grid, block](*args)` on the CPU, and count what its accesses cost on a GPU.

    The kernel is numba-cuda's, numba-cuda-mlir's or a plain function. Arrays are NumPy's, and get
    the kernel's results. `shared_bytes` is the launch's dynamic shared memory.
    """
    function = python_function(kernel)
    if function is None:
        raise TypeError(
            f"trace takes a Numba kernel or a Python function, not a {type(kernel).__name__}."
        )
    grid, block = _extents("grid", grid), _extents("block", block)
    _refuse_oversized(math.prod(grid), math.prod(block), shared_bytes)
    try:
        named = inspect.signature(function).bind(*args)
    except TypeError as error:
        raise TypeError(f"The arguments do not suit {function.__name__}: {error}.") from None

    # Imported late: they bring in numba.cuda.
    from .blocks import Block
    from .cuda_module import TracedCuda

    rebind = Rebinder(TracedCuda(grid, block, shared_bytes))
    traced, memory = rebind(function), DeviceMemory(rebind)
    named.arguments = {name: memory.argument(name, each) for name, each in named.arguments.items()}
    log = Log(memory.allocations)

    def run_thread(block_number: int) -> None:
        Recorder(log, block_number).run(traced, named.args)

    with _ONE_AT_A_TIME, _watching():
        for number, position in enumerate(np.ndindex(grid[::-1])):
            Block(partial(run_thread, number), grid, block, False).run(position[::-1])
    memory.copy_back()
    lines, races = group_lines(log.accesses), find_races(log.accesses)
    return Trace(function.__name__, grid, block, lines, races, tuple(sorted(log.left_out)))


def _is_integer(number: Any) -> bool:
    return isinstance(number, int | np.integer)


def _extents(name: str, given: Any) -> tuple[int, ...]:
    extents = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(extents) <= 3 or not all(_is_integer(n) and n > 0 for n in extents):
        raise TraceError(f"{name} is {given!r}, but must be one to three positive integers.")
    return (*map(int, extents), 1, 1)[:3]


def _refuse_oversized(blocks: int, block_threads: int, shared_bytes: Any) -> None:
    if block_threads > MAX_BLOCK_THREADS:
        raise TraceError(
            f"The block has {block_threads:,} threads, but a GPU allows {MAX_BLOCK_THREADS:,}."
        )
    if blocks * block_threads > MAX_THREADS:
        raise TraceError(
            f"The launch has {blocks * block_threads:,} threads, but a trace runs at most "
            f"{MAX_THREADS:,}: a few blocks on small inputs show the same pattern."
        )
    if not _is_integer(shared_bytes) or not 0 <= shared_bytes <= MAX_SHARED_BYTES:
        raise TraceError(
            f"shared_bytes is {shared_bytes!r}, but must be an integer, 0 to {MAX_SHARED_BYTES}."
        )


def _observe(op: str, place: interpreter.Place, nbytes: int, edge: bool) -> None:
    if recorder := current_recorder():
        recorder.policy_access(op, place, nbytes, edge)


def _wrap_shared(array: np.ndarray) -> Any:
    if recorder := current_recorder():
        recorder.add_shared(array)
        return TracedArray(array)
    return array


@contextmanager
def _watching() -> Iterator[None]:
    # From 3.12, Python rewrites all running code whenever tracing starts in a first thread.
    is_unwatched = sys.gettrace() is None
    if is_unwatched:
        sys.settrace(lambda frame, event, argument: None)
    interpreter.access_observers.append(_observe)
    interpreter.shared_array_wrappers.append(_wrap_shared)
    try:
        yield
    finally:
        interpreter.shared_array_wrappers.remove(_wrap_shared)
        interpreter.access_observers.remove(_observe)
        if is_unwatched:
            sys.settrace(None)
