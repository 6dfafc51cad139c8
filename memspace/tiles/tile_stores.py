"""The ways to write a shared tile out: whole, to misaligned rows, and at an array's edge."""

from __future__ import annotations

from functools import partial

from ..policies.edges import store_wrapped
from ..vector.emit import memory
from ..vector.emit.flow import when
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Pointer
from ..vector.emit.values import Number, Value, concat, negate
from ..vector.vectors import VectorValue
from .shared_tile import SHARED
from .transfer import EDGE_ROUTE, GLOBAL, Chunk, Transfer


def store_tile(transfer: Transfer, where: Number) -> None:
    """Write the part of the tile that lies inside the array."""

    def whole() -> None:
        for chunk in transfer.chunks():
            words = _read(transfer, chunk)
            memory.store(chunk.in_array, words, transfer.nbytes, GLOBAL, chunk.exists)

    def otherwise() -> None:
        rare = transfer.pinned()
        unit_bytes = rare.scalar.unit_bytes
        pays = unit_bytes < 4  # wider scalars are faster stored one by one
        realigns = pays and rare.nbytes >= 4 and rare.is_aligned_to(unit_bytes) & rare.is_inside()
        when(realigns, partial(_realigned, rare))
        when(negate(realigns), partial(rare.for_chunks, partial(_masked, rare)))

    when(where & transfer.is_whole, whole)
    when(where & transfer.valid & negate(transfer.is_whole), otherwise)


def _read(transfer: Transfer, chunk: Chunk) -> Value:
    return memory.load(chunk.in_tile, transfer.nbytes, SHARED, chunk.exists)


def _realigned(transfer: Transfer) -> None:
    """Cut each row where the array is aligned. Its two ragged ends add up to one more chunk."""
    nbytes, last_column = transfer.nbytes, transfer.shape[-1] - transfer.lanes

    def cut(chunk: Chunk, following_column: Number) -> tuple[Pointer, Value, Number]:
        lead_bytes = -chunk.misalignment_bytes & nbytes - 1
        following = transfer.tile.pointer((*chunk.places[:-1], following_column))
        pair = concat([memory.load(x, nbytes, SHARED) for x in (chunk.in_tile, following)])
        return chunk.in_array + lead_bytes, shift_down(pair, lead_bytes * 8, nbytes * 8), lead_bytes

    def middle(chunk: Chunk) -> None:
        start, words, _ = cut(chunk, chunk.places[-1] + transfer.lanes)
        memory.store(start, words, nbytes, EDGE_ROUTE)

    def ends(chunk: Chunk) -> None:
        start, words, lead_bytes = cut(chunk, 0)
        row_bytes, unit_bytes = nbytes * transfer.grid[-1], transfer.scalar.unit_bytes
        store_wrapped(start, words, nbytes - lead_bytes, row_bytes, unit_bytes, EDGE_ROUTE)

    if last_column:
        transfer.for_chunks(
            lambda x: when(x.exists & (x.places[-1] < last_column), partial(middle, x))
        )
    transfer.for_last_chunks(lambda x: when(x.exists, partial(ends, x)))


def _masked(transfer: Transfer, chunk: Chunk) -> None:
    plan = transfer.plan
    index, has_row = transfer.in_array(chunk.places)
    vector = VectorValue(plan.access_type, _read(transfer, chunk))
    plan.store_masked(transfer.array, index, vector, None, has_row & chunk.exists)
