"""Filling a tile from misaligned rows: each chunk is two aligned ones, shifted."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice

from ..vector.emit import memory
from ..vector.emit.builder import on_gpu
from ..vector.emit.flow import loop, when
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Route
from ..vector.emit.threads import sync_warp
from ..vector.emit.values import Number, Value, convert, greater, negate, select
from ..vector.lanes import Lanes
from ..vector.scalars import int32, uint32
from .layouts import floor_divmod
from .placement import Box, is_within
from .shared_tile import SHARED
from .transfer import EDGE_ROUTE, Chunk, Transfer, unravel

_BATCH = 8  # the chunks or scalars that a thread has in flight
_EDGE_BATCH = 4  # so that an edge does not set the kernel's count of registers
_SHARED_EDGE = Route("shared", edge=True)
# Misaligned tiles share cache lines, and DRAM serves a line faster whole than in two halves.
_WHOLE_LINES = ("L2::128B",)


def shiftable(transfer: Transfer) -> Box:
    """Where a chunk is in the array with room for another on each side."""
    return transfer.box(transfer.lanes, 2 * transfer.lanes - 1)


def stage_shifted(transfer: Transfer, chunks: Iterable[Chunk], at_edge: bool = False) -> None:
    """As `load_shifted` does, but a batch's loads are all issued before any shift waits."""
    nbytes, chunks = transfer.nbytes, iter(chunks)
    route = Route("global", _WHOLE_LINES, max_bytes=nbytes, edge=True)
    while batch := list(islice(chunks, _EDGE_BATCH if at_edge else _BATCH)):
        loaded = [
            memory.load(x.in_array + -x.misalignment_bytes, 2 * nbytes, route, x.exists)
            for x in batch
        ]
        if at_edge and on_gpu():
            sync_warp()  # or the assembler has these predicated loads wait for each other
        for chunk, words in zip(batch, loaded, strict=True):
            shifted = shift_down(words, chunk.misalignment_bytes * 8, nbytes * 8)
            memory.store(chunk.in_tile, shifted, nbytes, SHARED, chunk.exists)


def stage_edge(transfer: Transfer, fill: Lanes) -> None:
    """For a tile that has a row's end in it, or lies partly outside the array."""
    lanes, filled = transfer.lanes, fill.broadcast(transfer.lanes).words
    shifted, touched = shiftable(transfer), transfer.box(before=1 - lanes)
    stage_shifted(transfer, (x.within(shifted) for x in transfer.chunks()), at_edge=True)
    for chunk in transfer.chunks():
        is_ragged = negate(is_within(shifted[-1:], chunk.places[-1:]))
        is_ragged &= is_within(touched[-1:], chunk.places[-1:])
        is_absent = negate(is_within(touched, chunk.places) | is_ragged)
        memory.store(chunk.in_tile, filled, transfer.nbytes, SHARED, chunk.exists & is_absent)

    # In columns of chunks, the ragged ones lie on either side of those that were shifted.
    first, stop, gap, gap_stop = (
        floor_divmod(place + (lanes - 1), lanes)[0] for place in (*touched[-1], *shifted[-1])
    )
    gap_columns = greater(gap_stop - gap, 0)
    stop -= gap_columns

    def stage_column(number: Number, state: None) -> None:
        column = number + select(number >= gap, gap_columns, 0, int32)
        _stage_units(transfer, column * lanes, filled)

    when(first < stop, lambda: loop(first, stop, stage_column))


def _stage_units(transfer: Transfer, column: Number, filled: Value) -> None:
    """A column of chunks, with a thread to each scalar or byte so that the loads coalesce."""
    unit_bytes, threads, box = transfer.scalar.unit_bytes, transfer.threads, transfer.box()
    grid = (*transfer.shape[:-1], transfer.nbytes // unit_bytes)
    count, unit_lanes = math.prod(grid), transfer.lanes // grid[-1]
    batch_units = min(-(-count // threads), _BATCH) * threads

    def stage_batch(batch: Number, state: None) -> None:
        first, staged = batch * batch_units + convert(transfer.thread, int32), []
        for number in (first + k for k in range(0, batch_units, threads)):
            *rows, unit = unravel(convert(number, uint32), grid)
            places = (*rows, convert(column, uint32) + unit * unit_lanes)
            source = transfer.corner + transfer.distance_bytes(places)
            exists, is_there = count % batch_units == 0 or number < count, is_within(box, places)
            words = memory.load(source, unit_bytes, EDGE_ROUTE, exists & is_there)
            staged.append((places, select(is_there, words, filled[: len(words)]), exists))
        for places, words, exists in staged:
            memory.store(transfer.tile.pointer(places), words, unit_bytes, _SHARED_EDGE, exists)

    loop(0, -(-count // batch_units), stage_batch)
