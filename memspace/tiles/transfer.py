"""One call of a `TileCopy`: which thread moves which chunk, and by what instruction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from ..policies.edges import load_shifted
from ..policies.rows import FAR, ArrayRow, Caller, axis_rules, bytes_before, fits
from ..vector.arch import Needs
from ..vector.emit import memory
from ..vector.emit.flow import loop, when
from ..vector.emit.memory import Array, Pointer, Route
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Number, as_value, clamp, convert, in_range, negate, select
from ..vector.markers import EDGE
from ..vector.scalars import int64, uint32
from ..vector.vectors import VectorValue
from .layouts import floor_divmod
from .shared_tile import SHARED, SharedTile, TileType
from .team import vector_plan

ASYNC_NEEDS = Needs(80)
ASYNC_BYTES = (4, 8, 16)
_GLOBAL = Route("global")
_SHIFTED_BATCH = 6  # the misaligned chunks that a thread has in flight

Places = tuple[Number, ...]


def chunk_bytes(tile: TileType) -> int:
    """The widest access that the tile's rows and layout allow."""
    return math.gcd(tile.shape[-1] * tile.scalar.bits // 8, tile.width_bytes)


def _unravel(number: Any, extents: tuple[int, ...]) -> Places:
    places = []
    for extent in extents[:0:-1]:
        number, place = floor_divmod(number, extent)
        places.append(place)
    return (number, *places[::-1])


@cache
def _fixed_step(first: int, threads: int, extents: tuple[int, ...]) -> tuple[int, ...] | None:
    """How far chunk `first + t` lies from chunk `t`, if that is the same for all threads."""
    numbers = np.arange(threads)
    steps = np.subtract(_unravel(numbers + first, extents), _unravel(numbers, extents))
    return tuple(steps[:, 0].tolist()) if (steps == steps[:, :1]).all() else None


class Transfer:
    def __init__(
        self,
        caller: Caller,
        array: Array,
        index: Any,
        tile: SharedTile,
        threads: int,
        thread: Number,
    ) -> None:
        self.caller, self.array, self.tile, self.threads, self.thread = (
            caller,
            array,
            tile,
            threads,
            thread,
        )
        self.shape, self.scalar = tile.type.shape, caller.scalar
        self.nbytes = chunk_bytes(tile.type)
        self.lanes = self.nbytes * 8 // self.scalar.bits
        self.grid = (*self.shape[:-1], self.shape[-1] // self.lanes)
        self.index = caller.coordinates(array, index)
        if len(self.index) < len(self.shape):
            raise caller.refuse(
                f"the array has {len(self.index)} axes, but the tile {len(self.shape)}."
            )
        outer_axes = len(self.index) - len(self.shape)
        self.outer, self.origin = self.index[:outer_axes], self.index[outer_axes:]
        self.valid = caller.check(*axis_rules(array, self.outer))

        row = ArrayRow(array, self.index[:-1], caller)
        self.corner = row.start + bytes_before(self.index[-1], self.scalar)
        self.extents = (*array.shape[outer_axes:-1], row.length)
        self.stride_bytes = array.stride_bytes[outer_axes:-1]
        self.is_plain = (
            self.valid & row.is_contiguous & ((self.index[-1] * self.scalar.bits & 7) == 0)
        )
        misfit = self.corner.misalignment(self.nbytes)
        for stride in self.stride_bytes:
            misfit |= stride & self.nbytes - 1
        self.is_aligned = self.is_plain & (misfit == 0)
        self.is_whole = self.is_aligned & self._has_rows()
        self.is_whole &= fits(self.origin[-1], self.shape[-1], self.extents[-1])

    def _places(self, chunk: Number) -> Places:
        *rows, column = (convert(x, int64) for x in _unravel(convert(chunk, uint32), self.grid))
        return (*rows, column * self.lanes)

    def _distance(self, places: Places) -> Number:
        rows = zip(places, self.stride_bytes, strict=False)
        return sum(row * stride for row, stride in rows) + bytes_before(places[-1], self.scalar)

    def _whole_chunks(self) -> Iterator[tuple[Pointer, Pointer, Number]]:
        """This thread's chunks: in the array, in the tile, and whether there is one."""
        count, own = math.prod(self.grid), self._places(self.thread)
        for first in range(0, count, self.threads):
            exists = first + self.threads <= count or self.thread + first < count
            step = _fixed_step(first, self.threads, self.grid) if exists is True else None
            places = own if step else self._places(self.thread + first)
            step = (*step[:-1], step[-1] * self.lanes) if step else (0,) * len(places)
            source = self.corner + self._distance(places) + self._distance(step)
            yield source, self.tile.pointer(places, step), exists

    def _for_chunks(self, move: Callable[[Places, Number], None]) -> None:
        """A loop over this thread's chunks: their places, and whether each exists."""
        count = math.prod(self.grid)

        def step(number: Number, state: None) -> None:
            chunk = convert(number, int64) * self.threads + self.thread
            move(self._places(chunk), count % self.threads == 0 or chunk < count)

        loop(0, -(-count // self.threads), step)

    def _move_shifted(self, chunks: list[tuple[Pointer, Pointer, Number]]) -> None:
        route, loaded = Route("global", max_bytes=self.nbytes, edge=True), []
        for source, _, exists in chunks:
            skipped = source.misalignment(self.nbytes)
            loaded.append(load_shifted(source + -skipped, self.nbytes, skipped * 8, route, exists))
        for words, (_, target, exists) in zip(loaded, chunks, strict=True):
            memory.store(target, words, self.nbytes, SHARED, exists)

    def _in_array(self, places: Places) -> tuple[Places, Number]:
        """A chunk's index in the array, and whether its row is there."""
        index = tuple(
            clamp(start, -FAR, FAR) + x for start, x in zip(self.origin, places, strict=True)
        )
        has_row = True
        for place, extent in zip(index[:-1], self.extents, strict=False):
            has_row &= in_range(place, extent)
        return (*self.outer, *index), has_row

    def _start_async(
        self, source: Pointer, target: Pointer, where: Number, size: Number = None
    ) -> None:
        name = (
            "cp.async.cg.shared.global.L2::128B"
            if self.nbytes == 16
            else "cp.async.ca.shared.global"
        )
        ending = ";" if size is None else f", {{3}}; {EDGE}\n"
        sizes = [self.nbytes] + ([] if size is None else [as_value(size, uint32)])
        text = name + " [{0}], [{1}], {2}" + ending
        ptx(text, target.operand("shared"), source.operand("global"), *sizes, where=where)

    def load(self, fill: Any, is_async: bool, where: Number = True) -> None:
        """Start filling the tile. Only `cp.async` leaves anything to wait for."""
        plan = vector_plan(
            "TileCopy's Load", self.scalar, self.lanes, self.caller.checked, "global"
        )

        def whole() -> None:
            chunks = list(self._whole_chunks())
            if is_async:
                for chunk in chunks:
                    self._start_async(*chunk)
                return
            loaded = [
                memory.load(source, self.nbytes, _GLOBAL, exists) for source, _, exists in chunks
            ]
            for words, (_, target, exists) in zip(loaded, chunks, strict=True):
                memory.store(target, words, self.nbytes, SHARED, exists)

        def zero_filled(places: Places, exists: Number) -> None:
            index, has_row = self._in_array(places)
            left = bytes_before(clamp(self.extents[-1] - index[-1], 0, self.lanes), self.scalar)
            source, size = self.corner + self._distance(places), select(has_row, left, 0)
            self._start_async(source, self.tile.pointer(places), exists, size)

        def masked(places: Places, exists: Number) -> None:
            index, has_row = self._in_array(places)
            vector = plan.load_masked(self.array, index, fill, None, has_row & exists)
            memory.store(self.tile.pointer(places), vector.payload, self.nbytes, SHARED, exists)

        def shifted(places: Places, exists: Number) -> None:
            source = self.corner + self._distance(places)
            self._move_shifted([(source, self.tile.pointer(places), exists)])

        def all_shifted() -> None:
            """Unrolled, which a pipeline's loop has no registers to spare for."""
            chunks = self._whole_chunks()
            while batch := list(islice(chunks, _SHIFTED_BATCH)):
                self._move_shifted(batch)

        # The first that applies is taken.
        ways: list[tuple[Number, Callable[[], None]]] = [(True, partial(self._for_chunks, masked))]
        if self.nbytes >= 4:
            ways.insert(
                0,
                (
                    self._has_margins(),
                    partial(self._for_chunks, shifted) if is_async else all_shifted,
                ),
            )
        if is_async and is_zero(fill):
            from_start = self.is_aligned & (self.origin[-1] >= 0)
            ways.insert(0, (from_start, partial(self._for_chunks, zero_filled)))

        def at_edge() -> None:
            is_left = self.valid
            for applies, move in ways:
                when(is_left & applies, move)
                is_left &= negate(applies)

        when(where & self.is_whole, whole)
        when(where & negate(self.is_whole), at_edge)

    def _has_margins(self) -> Number:
        """Whether the aligned accesses around each row of the tile are inside the array."""
        return (
            self.is_plain
            & self._has_rows()
            & fits(self.origin[-1] - self.lanes, self.shape[-1] + 2 * self.lanes, self.extents[-1])
        )

    def _has_rows(self) -> Number:
        inside = True
        for start, span, extent in zip(self.origin[:-1], self.shape, self.extents, strict=False):
            inside &= fits(start, span, extent)
        return inside

    def store(self, where: Number = True) -> None:
        plan = vector_plan(
            "TileCopy's Store", self.scalar, self.lanes, self.caller.checked, "global"
        )

        def whole() -> None:
            for target, source, exists in self._whole_chunks():
                memory.store(
                    target,
                    memory.load(source, self.nbytes, SHARED, exists),
                    self.nbytes,
                    _GLOBAL,
                    exists,
                )

        def masked(places: Places, exists: Number) -> None:
            index, has_row = self._in_array(places)
            words = memory.load(self.tile.pointer(places), self.nbytes, SHARED, exists)
            vector = VectorValue(plan.access_type, words)
            plan.store_masked(self.array, index, vector, None, has_row & exists)

        when(where & self.is_whole, whole)
        when(where & self.valid & negate(self.is_whole), partial(self._for_chunks, masked))

    def tma_index(self, lowest: int) -> tuple[list[Number], Number]:
        """The index as TMA counts it, and whether TMA takes it."""
        *leading, column = self.index
        in_reach = self.valid & ((column * self.scalar.bits & 127) == 0)
        for place in self.index:
            in_reach &= (place >= lowest) & (place < 2**31)
        return [
            *leading,
            bytes_before(column, self.scalar) if self.scalar.bits < 8 else column,
        ], in_reach


def is_zero(fill: Any) -> bool:
    """The hardware fills only with zeros, and only a constant integer is known to be one."""
    return isinstance(fill, int) and fill == 0
