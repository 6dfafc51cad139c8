"""One call of a `TileCopy`: which thread moves which chunk."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..policies.rows import Caller, bytes_before
from ..policies.vector_plan import VectorPlan
from ..vector.emit.flow import loop
from ..vector.emit.memory import Array, Pointer, Route
from ..vector.emit.ptx import kept, pinned
from ..vector.emit.values import Number, convert, select
from ..vector.scalars import int64, uint32
from .layouts import floor_divmod
from .placement import Box, Placement, Places, is_within
from .shared_tile import SharedTile, TileType
from .team import vector_plan

GLOBAL, EDGE_ROUTE = Route("global"), Route("global", edge=True)


class Chunk(NamedTuple):
    """One access of a thread's."""

    places: Places  # in the tile
    in_array: Pointer
    in_tile: Pointer
    exists: Number
    misalignment_bytes: Number  # in the array

    def within(self, box: Box) -> Chunk:
        return self._replace(exists=self.exists & is_within(box, self.places))


def chunk_bytes(tile: TileType) -> int:
    """The widest access that the tile's rows and layout allow."""
    return math.gcd(tile.shape[-1] * tile.scalar.bits // 8, tile.width_bytes)


def unravel(number: Any, extents: tuple[int, ...]) -> Places:
    places = []
    for extent in extents[:0:-1]:
        number, place = floor_divmod(number, extent)
        places.append(place)
    return (number, *places[::-1])


@cache
def _fixed_step(first: int, threads: int, extents: tuple[int, ...]) -> tuple[int, ...] | None:
    """How far chunk `first + t` lies from chunk `t`, if that is the same for all threads."""
    numbers = np.arange(threads)
    steps = np.subtract(unravel(numbers + first, extents), unravel(numbers, extents))
    return tuple(steps[:, 0].tolist()) if (steps == steps[:, :1]).all() else None


class Transfer(Placement):
    def __init__(
        self,
        caller: Caller,
        array: Array,
        index: Any,
        tile: SharedTile,
        threads: int,
        thread: Number,
    ) -> None:
        super().__init__(caller, array, index, tile.type.shape)
        self.tile, self.threads, self.thread = tile, threads, thread
        self.nbytes = chunk_bytes(tile.type)
        self.lanes = self.nbytes * 8 // self.scalar.bits
        self.grid = (*self.shape[:-1], self.shape[-1] // self.lanes)
        self.is_aligned = self.is_aligned_to(self.nbytes)
        # Even the order of these changes the GEMM example's machine code: time it after an edit.
        self.is_whole = self.is_aligned & self._has_rows() & self._has_columns(0)

    @property
    def plan(self) -> VectorPlan:
        """For a chunk that needs a masked call."""
        name = "TileCopy's Store" if self.caller.writes else "TileCopy's Load"
        return vector_plan(name, self.scalar, self.lanes, self.caller.checked, "global")

    def pinned(self) -> Transfer:
        """For a rare path, whose arithmetic must not be moved into the common one or its loop."""
        twin = copy(self)
        twin.thread, twin.origin = pinned(self.thread), tuple(map(pinned, self.origin))
        twin.thread &= (1 << (self.threads - 1).bit_length()) - 1  # tells the compiler the range
        return twin

    def _places(self, chunk: Number) -> Places:
        *rows, column = (convert(x, int64) for x in unravel(convert(chunk, uint32), self.grid))
        return (*rows, column * self.lanes)

    def _chunk(self, number: Number, exists: Number) -> Chunk:
        places = self._places(number)
        in_array = self.corner + self.distance_bytes(places)
        misalignment = in_array.misalignment(self.nbytes)
        return Chunk(places, in_array, self.tile.pointer(places), exists, misalignment)

    def chunks(self, keeps_rows: bool = False) -> Iterator[Chunk]:
        """This thread's chunks. Where it can, each is a constant step from the first.

        With `keeps_rows`, a loop along the rows works out where they start only once.
        """
        count, own = math.prod(self.grid), self._chunk(self.thread, True)
        if keeps_rows:
            start = self.row.start + self.distance_bytes(own.places)
            start = replace(start, varying_bytes=kept(start.varying_bytes))
            own = own._replace(in_array=start + bytes_before(self.index[-1], self.scalar))
        *rows, across = (int(x.max()) + 1 for x in unravel(np.arange(self.threads), self.grid))
        starts = (*map(range, rows), range(0, across * self.lanes, self.lanes))
        for first in range(0, count, self.threads):
            is_full = first + self.threads <= count
            if not (step := is_full and _fixed_step(first, self.threads, self.grid)):
                exists = is_full or self.thread + first < count
                yield self._chunk(self.thread + first, exists)
                continue
            step = (*step[:-1], step[-1] * self.lanes)
            in_array = own.in_array + self.distance_bytes(step)
            # A step of that many rows keeps the misalignment, whatever the pitch.
            twin = in_array if any(n % self.nbytes for n in step[:-1]) else own.in_array
            is_box = math.prod(map(len, starts)) == self.threads
            in_tile = self.tile.pointer(own.places, step, starts if is_box else ())
            places = tuple(map(operator.add, own.places, step))
            yield Chunk(places, in_array, in_tile, True, twin.misalignment(self.nbytes))

    def _share_out(
        self, count: int, chunk_number: Callable[[Number], Number], move: Callable[[Chunk], None]
    ) -> None:
        def step(turn: Number, state: None) -> None:
            number = convert(turn, uint32) * self.threads + convert(self.thread, uint32)
            move(self._chunk(chunk_number(number), count % self.threads == 0 or number < count))

        loop(0, -(-count // self.threads), step)

    def for_chunks(self, move: Callable[[Chunk], None], downwards: Number = False) -> None:
        """A loop over this thread's chunks. Going `downwards`, a column's are moved together."""
        rows, across = math.prod(self.grid[:-1]), self.grid[-1]

        def chunk_number(number: Number) -> Number:
            column, row = floor_divmod(number, rows)
            return select(downwards, row * across + column, number)

        self._share_out(rows * across, chunk_number, move)

    def for_last_chunks(self, move: Callable[[Chunk], None]) -> None:
        """A loop over the rows' last chunks, with a thread to each."""
        across = self.grid[-1]
        self._share_out(math.prod(self.grid[:-1]), lambda row: (row + 1) * across - 1, move)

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
