"""The ways to fill a shared tile: whole, at an array's edge, and from misaligned rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ..policies.rows import FAR, bytes_before
from ..vector.arch import Needs
from ..vector.emit import memory
from ..vector.emit.flow import when
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Route
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Number, as_value, clamp, convert, negate, select
from ..vector.markers import EDGE
from ..vector.scalars import int32, uint32
from .shared_tile import SHARED
from .transfer import GLOBAL, Chunk, Places, Transfer

ASYNC_NEEDS = Needs(80)
ASYNC_BYTES = (4, 8, 16)
_SHIFTED_BATCH = 8  # the misaligned chunks that a thread has in flight
# Misaligned tiles share cache lines, and DRAM serves a line faster whole than in two halves.
_WHOLE_LINES = ("L2::128B",)

# For each axis of a tile, the start and the stop of some places.
Box = list[tuple[Number, Number]]


def is_zero(fill: Any) -> bool:
    """The hardware fills only with zeros, and only a constant integer is known to be one."""
    return isinstance(fill, int) and fill == 0


def _is_within(box: Box, places: Places) -> Number:
    inside = True
    for place, (start, stop) in zip(places, box, strict=True):
        inside &= (convert(place, int32) >= start) & (convert(place, int32) < stop)
    return inside


@dataclass(frozen=True)
class TileLoad:
    """Only `cp.async` leaves anything to wait for."""

    transfer: Transfer
    fill: Any
    is_async: bool
    in_pipeline: bool

    def start_whole(self) -> None:
        """For a tile that is aligned and inside the array."""
        is_whole, chunks = self.transfer.is_whole, self.transfer.chunks
        if self.is_async and self.in_pipeline:  # without a branch, a step is shorter
            for chunk in chunks(keeps_rows=True):
                self._start_async(chunk, is_whole)
        else:
            when(is_whole, lambda: self._start_aligned(list(chunks())))

    def start_other(self) -> None:
        """For a tile that is misaligned, or at an edge."""
        is_other = self.transfer.valid & negate(self.transfer.is_whole)
        when(is_other, lambda: replace(self, transfer=self.transfer.pinned())._not_whole())

    def _not_whole(self) -> None:
        transfer, zero_fills = self.transfer, False
        if self.is_async and is_zero(self.fill):
            zero_fills = transfer.is_aligned & (transfer.origin[-1] >= 0)
        when(zero_fills, partial(transfer.for_chunks, self._zero_filled))
        when(negate(zero_fills), self._by_shifts)

    def _by_shifts(self) -> None:
        """Aligned loads wherever they stay in the array, and masked calls elsewhere."""
        transfer = self.transfer
        shifts = transfer.nbytes >= 4 and transfer.is_plain
        is_inner = not self.in_pipeline and shifts & transfer.is_inside(margin=transfer.lanes)
        when(is_inner, lambda: self._stage_shifted(transfer.chunks()))
        when(negate(is_inner), partial(self._by_chunks, shifts))

    def _by_chunks(self, shifts: Number) -> None:
        transfer, box = self.transfer, self._shiftable()
        last = (*(size - 1 for size in transfer.shape[:-1]), transfer.shape[-1] - transfer.lanes)

        def within(chunk: Chunk) -> Chunk:
            return chunk._replace(exists=chunk.exists & _is_within(box, chunk.places))

        def shift() -> None:
            if self.in_pipeline:  # whose loop has no registers to spare
                return transfer.for_chunks(lambda chunk: self._stage_shifted([within(chunk)]))
            self._stage_shifted(map(within, transfer.chunks()))

        def rest(chunk: Chunk) -> None:
            is_shifted = shifts & _is_within(box, chunk.places)
            when(chunk.exists & negate(is_shifted), partial(self._masked, chunk))

        def absent(chunk: Chunk) -> None:
            filled = transfer.caller.fill(self.fill, transfer.scalar).broadcast(transfer.lanes)
            where = chunk.exists & negate(_is_within(box, chunk.places))
            memory.store(chunk.in_tile, filled.words, transfer.nbytes, SHARED, where)

        when(shifts, shift)
        is_done = shifts & _is_within(box, (0,) * len(last)) & _is_within(box, last)
        if not self.in_pipeline:
            has_columns = shifts & (box[-1][0] == 0) & (box[-1][1] > last[-1])
            when(has_columns & negate(is_done), partial(transfer.for_chunks, absent))
            is_done = has_columns
        # What is left to read is a column or two, which is soonest done by a thread for each row.
        when(negate(is_done), partial(transfer.for_chunks, rest, downwards=shifts))

    def _shiftable(self) -> Box:
        """Where a chunk is in the array with room for another on each side. It is in int32s."""
        transfer, box = self.transfer, []
        origin, lanes = transfer.origin, transfer.lanes
        margins = [(0, 0)] * (len(origin) - 1) + [(lanes, 2 * lanes - 1)]
        axes = zip(origin, transfer.extents, transfer.shape, margins, strict=True)
        for place, extent, size, (before, after) in axes:
            ends = (end - clamp(place, -FAR, FAR) for end in (before, extent - after))
            start, stop = (convert(clamp(end, 0, size), int32) for end in ends)
            box.append((start, stop))
        return box

    def _start_async(self, chunk: Chunk, where: Number = True, size_bytes: Number = None) -> None:
        nbytes = self.transfer.nbytes
        name = "cp.async.cg.shared.global.L2::128B" if nbytes == 16 else "cp.async.ca.shared.global"
        ending = ";" if size_bytes is None else f", {{3}}; {EDGE}\n"
        sizes = [nbytes] + ([] if size_bytes is None else [as_value(size_bytes, uint32)])
        addresses = chunk.in_tile.operand("shared"), chunk.in_array.operand("global")
        ptx(name + " [{0}], [{1}], {2}" + ending, *addresses, *sizes, where=where & chunk.exists)

    def _zero_filled(self, chunk: Chunk) -> None:
        transfer = self.transfer
        index, has_row = transfer.in_array(chunk.places)
        lanes = select(has_row, clamp(transfer.extents[-1] - index[-1], 0, transfer.lanes), 0)
        self._start_async(chunk, size_bytes=bytes_before(lanes, transfer.scalar))

    def _start_aligned(self, chunks: list[Chunk]) -> None:
        """With all the loads in flight at once."""
        if self.is_async:
            for chunk in chunks:
                self._start_async(chunk)
            return
        nbytes = self.transfer.nbytes
        loaded = [memory.load(chunk.in_array, nbytes, GLOBAL, chunk.exists) for chunk in chunks]
        for chunk, words in zip(chunks, loaded, strict=True):
            memory.store(chunk.in_tile, words, nbytes, SHARED, chunk.exists)

    def _stage_shifted(self, chunks: Iterable[Chunk]) -> None:
        """As `load_shifted` does, but a batch's loads are all issued before any shift waits."""
        nbytes, chunks = self.transfer.nbytes, iter(chunks)
        route = Route("global", _WHOLE_LINES, max_bytes=nbytes, edge=True)
        while batch := list(islice(chunks, _SHIFTED_BATCH)):
            loaded = [
                memory.load(x.in_array + -x.misalignment_bytes, 2 * nbytes, route, x.exists)
                for x in batch
            ]
            for chunk, words in zip(batch, loaded, strict=True):
                shifted = shift_down(words, chunk.misalignment_bytes * 8, nbytes * 8)
                memory.store(chunk.in_tile, shifted, nbytes, SHARED, chunk.exists)

    def _masked(self, chunk: Chunk) -> None:
        transfer = self.transfer
        index, has_row = transfer.in_array(chunk.places)
        vector = transfer.plan.load_masked(transfer.array, index, self.fill, None, has_row)
        memory.store(chunk.in_tile, vector.payload, transfer.nbytes, SHARED)
