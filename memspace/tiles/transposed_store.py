"""Writing a shared tile's columns as an array's rows, which are called lines here."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..policies.rows import ArrayRow, Caller, bytes_before, whole_items_rule
from ..vector.emit import memory
from ..vector.emit.checks import Rule
from ..vector.emit.flow import loop, when
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Array, Pointer
from ..vector.emit.ptx import pinned
from ..vector.emit.threads import WARP_THREADS, read_lane
from ..vector.emit.values import (
    Number,
    Value,
    concat,
    convert,
    greater,
    in_range,
    lesser,
    negate,
    select,
)
from ..vector.lanes import WORD_BITS
from ..vector.scalars import int32
from .layouts import CHUNK_BYTES, floor_divmod
from .placement import Box, Placement, is_within
from .shared_tile import SharedTile
from .team import check_agreement, member_index
from .transfer import EDGE_ROUTE, GLOBAL

_MAX_LANES = 32  # of a store, each of which takes a read of the tile
_MAX_TOGETHER = 4  # the lines that a thread takes from the same reads


class TransposedStore(Placement):
    """Neighbouring threads write a line's aligned chunks. Its ragged ends go scalar by scalar."""

    def __init__(
        self, caller: Caller, array: Array, index: Any, tile: SharedTile, threads: int, overlap: Any
    ) -> None:
        self.tile, self.threads, self.overlap = tile, threads, overlap
        self.lanes = min(CHUNK_BYTES * 8 // caller.scalar.bits, _MAX_LANES)
        self._refuse_misfits(caller)
        super().__init__(caller, array, index, tile.type.shape[::-1])
        self.lines, self.length = self.shape
        self.line_threads = self.length // self.lanes
        self.nbytes = bytes_before(self.lanes, self.scalar)
        self.align_bytes = bytes_before(overlap or self.lanes, self.scalar)
        self.thread = convert(member_index(threads), int32)
        self.has_chunks = self.is_aligned_to(self.scalar.unit_bytes)

    def _refuse_misfits(self, caller: Caller) -> None:
        shape, overlap = self.tile.type.shape, self.overlap
        heights = [self.lanes << doubling for doubling in range(WARP_THREADS.bit_length())]
        if self.threads % WARP_THREADS:
            raise caller.refuse(f"store_transposed needs whole warps, not {self.threads} threads.")
        if len(shape) != 2:
            raise caller.refuse(
                "store_transposed needs a tile of two axes. For a batch, give the index a third."
            )
        if shape[0] not in heights:
            raise caller.refuse(
                f"store_transposed needs the tile's rows to number a power of two from "
                f"{heights[0]} to {heights[-1]}. Read any other with tile.column."
            )
        overlaps = [0, *(height for height in heights if height < shape[0])]
        if type(overlap) is not int or overlap not in overlaps:
            raise caller.refuse(f"overlap is {overlap!r}, but must be a Python int in {overlaps}.")
        check_agreement(caller, overlap)

    def write(self) -> None:
        has_no_ends = self.has_chunks if self.overlap else self.is_aligned_to(self.nbytes)
        is_inner = has_no_ends & self.is_inside()
        when(is_inner, partial(self._write_chunks, None))
        when(self.valid & negate(is_inner), partial(self._write_edge, has_no_ends))

    def _write_edge(self, has_no_ends: Number) -> None:
        box = self.box()
        sentence = "index {} is misaligned, inside a byte: start a store on a whole one."
        on_a_byte = Rule(self.starts_on_a_byte(), ValueError, sentence, self.index[-1])
        valid = self.caller.check(on_a_byte, whole_items_rule(self.row, self.scalar))
        lines, (begin, end) = box
        starts = [lines, (begin, end - self.lanes + 1)]
        when(valid & self.has_chunks, partial(self._write_chunks, starts))
        first = select(has_no_ends & (begin == 0), 1, 0, int32)
        stop = select(has_no_ends & (end == self.length), 1, 2, int32)
        stop = select(self.has_chunks, stop, self.line_threads, int32)
        when(valid & (first < stop), lambda: loop(first, stop, partial(self._write_part, box)))

    def _skipped(self, start: Pointer) -> Number:
        """The scalars from `start` up to the next multiple of `align_bytes`, as an int32."""
        misalignment = convert(self.row.misalignment(start, self.align_bytes), int32)
        gap_bits = (-misalignment & self.align_bytes - 1) * 8
        return floor_divmod(gap_bits, self.scalar.bits)[0]

    def _write_chunks(self, box: Box | None) -> None:
        """The aligned chunks that start in the box, or all of an inner tile's."""
        # A thread reads one word from each of its rows, and so has its chunk of several lines.
        word_lanes = max(min(WORD_BITS, self.tile.type.width_bytes * 8) // self.scalar.bits, 1)
        together = math.gcd(word_lanes, self.lines, _MAX_TOGETHER)
        across, word_count = self.threads // self.line_threads * together, self.nbytes // 4
        group, rank = floor_divmod(self.thread, self.line_threads)
        own_line, own_place = group * together, rank * self.lanes
        own_start = self.corner + self.distance_bytes((own_line, 0))

        def write(step: Number, words: Value, where: Number) -> None:
            place = own_place
            if self.overlap or box:
                # `align_bytes` lines further on, the misalignment is the same whatever the pitch.
                twin = own_start + self.distance_bytes((step & self.align_bytes - 1, 0))
                skipped = self._skipped(twin)
                lead = skipped & self.lanes - 1
                pair = concat([words, read_lane(words, self.thread + 1 & WARP_THREADS - 1)])
                words = shift_down(pair, lead * self.scalar.bits, self.nbytes * 8)
                if self.overlap:
                    where &= in_range(place - (skipped & -self.lanes), self.length - self.overlap)
                place += lead
            if box:
                where &= is_within(box, (own_line + step, place))
            target = own_start + self.distance_bytes((step, place))
            memory.store(target, words, self.nbytes, GLOBAL, where)

        def write_lines(turn: Number, state: None) -> None:
            step = turn * across
            exists = self.lines % across == 0 or own_line + step < self.lines
            corner = own_place, select(exists, own_line + step, 0)
            block = self.tile.read_transposed(self.caller, corner, self.lanes, together).words
            for k in range(together):
                write(step + k, block[k * word_count : (k + 1) * word_count], exists)

        loop(0, -(-self.lines // across), write_lines)

    def _write_part(self, box: Box, part: Number, state: None) -> None:
        """Each line's ragged start (part 0) or end (1), or that chunk of a strided line.

        A thread takes one scalar or byte, so that L2 gets a single write for each line.
        """
        unit_bytes = self.scalar.unit_bytes
        units = self.nbytes // unit_bytes
        own_line, unit = floor_divmod(pinned(self.thread), units)
        across, unit_lanes = self.threads // units, self.lanes // units

        def write(line: Number, place: Number) -> None:
            (*leading, column), _ = self.in_array((line, place))
            target, _ = ArrayRow(self.array, tuple(leading), self.caller).run(column, unit_bytes)
            words = self.tile.read_column((place, line), unit_lanes).payload
            memory.store(target, words, unit_bytes, EDGE_ROUTE)

        def write_lines(turn: Number, state: None) -> None:
            line, (lines, (begin, end)) = own_line + turn * across, box
            skipped = self._skipped(self.corner + self.distance_bytes((line, 0)))
            skipped = select(self.has_chunks, skipped, 0, int32)
            if self.overlap:
                begin = greater(begin, skipped)
                end = lesser(end, skipped + self.length - self.overlap)
            cut = select(self.has_chunks, select(part == 0, begin, end, int32), part * self.lanes)
            chunk = cut - (cut - skipped & self.lanes - 1)  # the start of the one that it is in
            place = chunk + unit * unit_lanes
            is_written = self.has_chunks & ((chunk == cut) | (part == 1) & (chunk < begin))
            is_left = negate(is_written) & is_within([lines, (begin, end)], (line, place))
            when(is_left, partial(write, line, place))

        loop(0, -(-self.lines // across), write_lines)
