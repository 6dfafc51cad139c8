"""Tiles that keep each row as misaligned as it was in the array, and shift it when it is read.

So their loads are aligned whatever the pitch, and can be asynchronous.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..vector.emit import memory
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Pointer
from ..vector.emit.records import Record, RecordType
from ..vector.emit.values import Number, Value, as_value, concat, select
from ..vector.errors import UsageError
from ..vector.lanes import WORD_BITS
from ..vector.operation import operation
from ..vector.scalars import uint32
from ..vector.vectors import VectorValue
from .layouts import CHUNK_BYTES
from .shared_tile import SHARED, Corner, SharedTile, Starts, TileType
from .tile_loads import TileLoad
from .transfer import Chunk

# After the scalars come two words: the first row's skew, and how much each row adds to it.
_SKEWS_BYTES = 8


def _skews_of(raw: SharedTile) -> Pointer:
    return raw.payload + raw.type.nbytes


class SkewedTile(Record):
    """It can only be read, and only by these methods: no policy knows its skews."""

    @operation
    def __getitem__(self, index: Any) -> Any:
        name = f"a skewed tile, {CHUNK_BYTES} bytes narrower than its copy"
        return _Unskewing(self.type.raw, self.payload).read_down(name, index, 1)[0]

    @operation
    def __setitem__(self, index: Any, number: Any) -> None:
        raise UsageError(f"{self!r} cannot be written: leave the copy's method out.")

    @operation
    def column(self, index: Any, lanes: Any) -> VectorValue:
        return _Unskewing(self.type.raw, self.payload).column(index, lanes)

    @operation
    def transposed(self, index: Any, rows: Any, columns: Any) -> VectorValue:
        return _Unskewing(self.type.raw, self.payload).transposed(index, rows, columns)


@dataclass(frozen=True, repr=False)
class SkewedType(RecordType):
    raw: TileType
    record_class = SkewedTile

    @property
    def shape(self) -> tuple[int, int]:
        """A chunk narrower than the raw tile, since a skew pushes a row's end out of it."""
        rows, columns = self.raw.shape
        return rows, columns - CHUNK_BYTES * 8 // self.raw.scalar.bits

    @property
    def nbytes(self) -> int:
        return self.raw.nbytes + _SKEWS_BYTES

    @property
    def align_bytes(self) -> int:
        return self.raw.align_bytes

    def register_words(self, on_gpu: bool) -> None:
        return None

    def __repr__(self) -> str:
        return f"skewed {self.raw} (which only [], column and transposed can read)"


class _Unskewing(SharedTile):
    """The raw tile, with reads that undo the skews."""

    @property
    def shape(self) -> tuple[int, int]:
        return SkewedType(self.type).shape

    def offset_of(self, places: list[Number]) -> Number:
        """Each word has a column of its own, so the swizzle is worked out for the row alone."""
        row, column = places
        if not self.type.xors_columns:
            return super().offset_of(places)
        return super().offset_of([row, 0]) ^ column

    @cached_property
    def _skews(self) -> Value:
        return memory.load(_skews_of(self), _SKEWS_BYTES, SHARED)

    def read_words(
        self, corner: Corner, step: tuple[int, int], starts: Starts, nbytes: int
    ) -> Value:
        """The aligned words around some scalars, shifted down to them."""
        scalar, (row, column), (down, across) = self.type.scalar, corner, step
        first, growth = self._skews[0], self._skews[1]
        are_blocks_alike = starts and starts[0].step * scalar.unit_bytes % CHUNK_BYTES == 0
        if not are_blocks_alike:
            first += as_value(row, uint32) * growth
        word_bytes, is_narrow = max(scalar.unit_bytes, 4), scalar.unit_bytes < 4
        word_lanes = word_bytes * 8 // scalar.bits
        skew_bytes = first + growth * down & CHUNK_BYTES - word_bytes  # its whole words
        start = (as_value(column, uint32) + across) // word_lanes * word_lanes
        start += skew_bytes * 8 // scalar.bits
        starts = starts and (starts[0], range(0, self.type.shape[1], word_lanes))
        pointers = (
            self.pointer((row, start + k * word_lanes), (down, 0), starts)
            for k in range(max(nbytes // word_bytes, 1) + is_narrow)
        )
        words = concat([memory.load(pointer, word_bytes, SHARED) for pointer in pointers])
        if is_narrow:  # rows four apart need the same shift
            words = shift_down(words, (first + growth * (down % 4)) * 8, WORD_BITS)
        if nbytes < 4:
            words = words >> as_value(column * scalar.bits & 24, uint32) & (1 << nbytes * 8) - 1
        return words


class SkewedLoad(TileLoad):
    """Its transfer is of the raw tile. Each row is read from the last aligned address."""

    def start_whole(self) -> None:
        transfer, tile = self.transfer, self.transfer.tile
        (pitch,), first = transfer.stride_bytes, transfer.corner.misalignment(CHUNK_BYTES)
        skews = [as_value(self._skew_bytes(x), uint32) for x in (first, pitch & CHUNK_BYTES - 1)]
        memory.store(_skews_of(tile), concat(skews), _SKEWS_BYTES, SHARED, transfer.thread == 0)
        super().start_whole()

    def _skew_bytes(self, misalignment_bytes: Number) -> Number:
        return select(self.shifts, misalignment_bytes, 0)

    @property
    def shifts(self) -> Number:
        return self.transfer.is_aligned_to(self.transfer.scalar.unit_bytes)

    def start_misaligned(self, chunks: Iterable[Chunk]) -> None:
        aligned = (x._replace(in_array=x.in_array + -x.misalignment_bytes) for x in chunks)
        self.start_aligned(list(aligned))

    def column_of(self, chunk: Chunk) -> Number:
        skew_lanes = self._skew_bytes(chunk.misalignment_bytes) * 8 // self.transfer.scalar.bits
        return chunk.places[-1] - skew_lanes
