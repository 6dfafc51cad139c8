"""A thread's place in its block, and how threads meet: on the GPU and in the simulator."""

from __future__ import annotations

from typing import Any

from ..errors import UsageError
from ..scalars import int32, uint32
from .builder import cpu, gpu, on_gpu
from .ptx import ptx
from .values import Number, Value, as_value, concat

WARP_THREADS = 32
WHOLE_WARP = 0xFFFFFFFF  # a short warp too: threads that do not exist count as having exited


def _simulated() -> Any:
    thread = cpu().simulated_thread()
    if thread is None:
        raise UsageError(
            "This operation is made by a block or a warp of threads together, and here there are "
            "none: call it in a CUDA kernel, or in the simulator (NUMBA_ENABLE_CUDASIM=1)."
        )
    return thread


def _register(name: str) -> Value:
    return Value.of(int32, gpu().call(f"llvm.nvvm.read.ptx.sreg.{name}", int32, []))


def thread_index() -> Number:
    """The thread's int32 rank in a block of any shape."""
    if not on_gpu():
        return _simulated().index
    x, y, z = (_register(f"tid.{axis}") for axis in "xyz")
    # The mask changes nothing, but tells the compiler the range.
    return (x + _register("ntid.x") * (y + _register("ntid.y") * z)) & 1023


def block_threads() -> Number:
    if not on_gpu():
        return _simulated().block_threads
    return _register("ntid.x") * _register("ntid.y") * _register("ntid.z")


def lane_index() -> Number:
    return _register("laneid") & 31 if on_gpu() else _simulated().index % WARP_THREADS


def sync_block() -> None:
    if on_gpu():
        ptx("bar.sync 0;")
    else:
        _simulated().sync_block()


def sync_warp() -> None:
    if on_gpu():
        ptx("bar.warp.sync {0};", WHOLE_WARP)
    else:
        _simulated().exchange(None, 0)


def read_lane(words: Value, lane: Number) -> Value:
    """The words that another lane of the warp passes. All its threads must call."""
    source = as_value(lane, int32)
    if not on_gpu():
        return Value.of(uint32, _simulated().exchange(words.handle, source.handle), words.lanes)
    text = "shfl.sync.idx.b32 {out}, {0}, {1}, 31, {2};"
    return concat([ptx(text, words[k], source, WHOLE_WARP, lanes=1) for k in range(words.lanes)])
