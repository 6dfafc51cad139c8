"""The ways to fill a shared tile: whole, at an array's edge, and from misaligned rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..policies.rows import bytes_before
from ..vector.arch import Needs
from ..vector.emit import memory
from ..vector.emit.flow import when
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Number, as_value, clamp, negate, select
from ..vector.markers import EDGE
from ..vector.scalars import uint32
from .placement import is_within
from .shared_tile import SHARED
from .shifted_loads import shiftable, stage_edge, stage_shifted
from .transfer import GLOBAL, Chunk, Transfer

ASYNC_NEEDS = Needs(80)
ASYNC_BYTES = (4, 8, 16)


def is_zero(fill: Any) -> bool:
    """The hardware fills only with zeros, and only a constant integer is known to be one."""
    return isinstance(fill, int) and fill == 0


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
        if self.in_pipeline:
            return self._by_chunks(shifts)
        is_inner = shifts & transfer.is_inside(margin=transfer.lanes)
        when(is_inner, lambda: stage_shifted(transfer, transfer.chunks()))
        is_edge = shifts & transfer.is_aligned_to(transfer.scalar.unit_bytes) & negate(is_inner)
        when(
            is_edge, lambda: stage_edge(transfer, transfer.caller.fill(self.fill, transfer.scalar))
        )
        when(negate(is_inner | is_edge), partial(transfer.for_chunks, self._masked))

    def _by_chunks(self, shifts: Number) -> None:
        """One at a time, for a pipeline's loop, which has no registers to spare."""
        transfer, box = self.transfer, shiftable(self.transfer)
        last = (*(size - 1 for size in transfer.shape[:-1]), transfer.shape[-1] - transfer.lanes)

        def rest(chunk: Chunk) -> None:
            is_shifted = shifts & is_within(box, chunk.places)
            self._masked(chunk._replace(exists=chunk.exists & negate(is_shifted)))

        when(
            shifts, partial(transfer.for_chunks, lambda x: stage_shifted(transfer, [x.within(box)]))
        )
        is_done = shifts & is_within(box, (0,) * len(last)) & is_within(box, last)
        when(negate(is_done), partial(transfer.for_chunks, rest, downwards=shifts))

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

    def _masked(self, chunk: Chunk) -> None:
        transfer = self.transfer

        def move() -> None:
            index, has_row = transfer.in_array(chunk.places)
            vector = transfer.plan.load_masked(transfer.array, index, self.fill, None, has_row)
            memory.store(chunk.in_tile, vector.payload, transfer.nbytes, SHARED)

        when(chunk.exists, move)
