"""Shuffles and reductions across a warp or a block, of numbers or of vectors lane by lane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..vector.arithmetic import arithmetic
from ..vector.conversions import as_number, read, widen
from ..vector.elementwise import Elementwise
from ..vector.emit import memory, threads
from ..vector.emit.builder import builder, on_gpu
from ..vector.emit.flow import loop, when
from ..vector.emit.memory import Pointer
from ..vector.emit.ptx import ptx
from ..vector.emit.threads import WARP_THREADS, block_threads, lane_index, thread_index
from ..vector.emit.values import Number, Value, as_value, concat, convert, in_range, lesser, select
from ..vector.errors import UsageError
from ..vector.lanes import Lanes
from ..vector.operation import operation
from ..vector.scalars import float64, int32, int64, uint32
from ..vector.vectors import VectorValue, is_integer
from .shared_tile import SHARED

_MAX_WARPS = 32
_PTX_REDUCTIONS = {"+": "add", "minimum": "min", "maximum": "max"}


def _lanes(operand: Any) -> Lanes:
    if isinstance(operand, VectorValue):
        return operand.contents
    if isinstance(operand, Elementwise):
        raise UsageError(
            f"Threads share numbers and vectors, not {operand!r}: use its own_lanes()."
        )
    number = as_number(operand, "What the threads share", float64)
    return Lanes.of(number if isinstance(number, Value) else as_value(number, int64))


def _like(operand: Any, lanes: Lanes) -> Any:
    return VectorValue.of(lanes) if isinstance(operand, VectorValue) else read(lanes)


def _warp_threads() -> Number:
    """The last warp of a block may be short."""
    return lesser(block_threads() - (thread_index() & -WARP_THREADS), WARP_THREADS)


def _from_lane(lanes: Lanes, source: Number) -> Lanes:
    return lanes.with_words(threads.read_lane(lanes.words, source))


@operation
def shuffle(value: Any, lane: Any) -> Any:
    """The number or vector that a lane of the warp passes; one's own if there is no such lane."""
    if not is_integer(lane):
        raise UsageError(f"shuffle got the lane {lane!r}, but takes an integer.")
    lane = convert(lane, int64)
    exists = in_range(lane, convert(_warp_threads(), int64))
    return _like(
        value, _from_lane(_lanes(value), select(exists, convert(lane, int32), lane_index(), int32))
    )


@operation
def sync_warp() -> None:
    """`cuda.syncwarp()`, which the simulator lacks."""
    threads.sync_warp()


def _has_reduction(lanes: Lanes) -> bool:
    """One instruction that gives every lane the result."""
    return on_gpu(80) and lanes.scalar in (int32, uint32)


def _across_warp(name: str, lanes: Lanes) -> Lanes:
    """The result in lane 0: each lane takes in the one 16 above it, then 8, and so on."""
    if _has_reduction(lanes):
        kind = "s32" if lanes.scalar.is_signed else "u32"
        text = f"redux.sync.{_PTX_REDUCTIONS[name]}.{kind} {{out}}, {{0}}, {{1}};"
        words = [ptx(text, lanes.words[k], threads.WHOLE_WARP, lanes=1) for k in range(lanes.count)]
        return lanes.with_words(concat(words))
    lane, count = lane_index(), _warp_threads()
    for distance in (16, 8, 4, 2, 1):
        exists = lane + distance < count
        other = _from_lane(lanes, lane + distance)
        lanes = lanes.with_words(select(exists, arithmetic(name, lanes, other).words, lanes.words))
    return lanes


def _in_warp(name: str, lanes: Lanes) -> Lanes:
    result = _across_warp(name, lanes)
    return result if _has_reduction(lanes) else _from_lane(result, 0)


def _in_block(name: str, lanes: Lanes) -> Lanes:
    lanes, nbytes = _across_warp(name, lanes), lanes.words.lanes * 4
    slots = Pointer(builder().shared_memory(_MAX_WARPS * nbytes, 16))

    def slot(warp: Number) -> Pointer:
        return slots + warp * nbytes

    def add_warp(warp: Number, words: Value) -> Value:
        other = lanes.with_words(memory.load(slot(warp), nbytes, SHARED))
        return arithmetic(name, lanes.with_words(words), other).words

    threads.sync_block()  # in a loop, slower threads may still be reading the last results
    memory.store(
        slot(thread_index() // WARP_THREADS), lanes.words, nbytes, SHARED, lane_index() == 0
    )
    threads.sync_block()
    warps, first = (
        (block_threads() + WARP_THREADS - 1) // WARP_THREADS,
        memory.load(slots, nbytes, SHARED),
    )
    return lanes.with_words(when(warps > 1, lambda: loop(1, warps, add_warp, first), first))


def _reduction(name: str, scope: Callable[[str, Lanes], Lanes], symbol: str, summary: str) -> Any:
    def emit(value: Any) -> Any:
        lanes = _lanes(value)
        if symbol == "+":
            lanes = Lanes.of(widen(lanes))
        return _like(value, scope(symbol, lanes))

    emit.__name__ = emit.__qualname__ = name
    emit.__doc__ = f"{summary} All of its threads call, and all get the result."
    return operation(emit)


warp_sum = _reduction("warp_sum", _in_warp, "+", "The sum over a warp, in 32 bits or more.")
warp_min = _reduction("warp_min", _in_warp, "minimum", "The least over a warp.")
warp_max = _reduction("warp_max", _in_warp, "maximum", "The greatest over a warp.")
block_sum = _reduction("block_sum", _in_block, "+", "The sum over a block, in 32 bits or more.")
block_min = _reduction("block_min", _in_block, "minimum", "The least over a block.")
block_max = _reduction("block_max", _in_block, "maximum", "The greatest over a block.")
