"""Shared memory that is indexed through a layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from tensor_layouts import ComposedLayout, Layout, size

from ..policies.policy import Load, Store
from ..policies.rows import Caller, Row, RowSource, axis_rules, bytes_before, fits
from ..policies.shared import MAX_SHARED_BYTES, refuse_oversized
from ..vector.emit import memory
from ..vector.emit.builder import builder, cpu, on_gpu
from ..vector.emit.checks import Rule
from ..vector.emit.memory import Array, Pointer, Route
from ..vector.emit.records import RecordType
from ..vector.emit.values import Number, as_value, convert, select
from ..vector.errors import PolicyError, UsageError
from ..vector.lanes import Lanes, gather
from ..vector.operation import operation
from ..vector.scalars import Scalar, as_scalar, uint32
from ..vector.vectors import VectorValue
from .layouts import CHUNK_BYTES, KernelLayout, floor_divmod, offset_in, row_major, swizzled

SHARED = Route("shared")
NOT_READY = "stages that are not ready"  # in a simulated thread's state: their addresses

Starts = tuple[range, ...]


class TileRow(Row):
    space = "shared"

    def __init__(self, tile: SharedTile, leading: tuple[Number, ...]) -> None:
        self.tile, self.leading, self.length = tile, leading, tile.type.shape[-1]

    def run(self, index: Number, nbytes: int) -> tuple[Pointer, Number]:
        run_lanes, lanes = self.tile.type.run_lanes, nbytes * 8 // self.tile.type.scalar.bits
        is_contiguous = True
        if run_lanes < self.length and nbytes * 8 > self.tile.type.scalar.code.bits:
            is_contiguous = floor_divmod(convert(index, uint32), run_lanes)[1] <= run_lanes - lanes
        return self.tile.pointer((*self.leading, index)), is_contiguous

    def misalignment(self, pointer: Pointer, nbytes: int) -> Number:
        return pointer.offset & nbytes - 1  # the tile's start is aligned

    def is_regular(self, index: Number, nbytes: int) -> Number:
        tile = self.tile.type
        if nbytes * 8 <= tile.scalar.code.bits:
            return True
        return nbytes <= tile.width_bytes and (index * tile.scalar.bits & nbytes * 8 - 1) == 0


class SharedTile(RowSource):
    """A tile in a kernel. Every policy takes it in place of an array."""

    def admit(self, caller: Caller) -> None:
        scalar = self.type.scalar
        if caller.scalar is not scalar:
            raise caller.refuse(f"the tile holds {scalar}: make the policy for that scalar.")
        if caller.space not in ("shared", "generic"):
            raise caller.refuse(f"a tile is not in {caller.space} memory: use space='shared'.")
        self.admit_use(caller)

    def admit_use(self, caller: Caller) -> None:
        thread = None if on_gpu() else cpu().simulated_thread()
        if (
            thread
            and thread.state is not None
            and self.payload.address in thread.state.get(NOT_READY, ())
        ):
            raise ValueError(
                f"{caller.name}: the tile is a pipeline's stage that is being refilled. A stage "
                "can be used from the wait() that gave it until the next."
            )

    def admit_run(self, caller: Caller, nbytes: int, everywhere: bool = True) -> None:
        tile, lanes = self.type, nbytes * 8 // self.type.scalar.bits
        if tile.run_lanes < min(lanes, tile.shape[-1]) and nbytes > 1:
            raise caller.refuse(
                f"an access of {lanes} scalars would cross a chunk of {tile.layout}, which keeps "
                f"only {tile.run_lanes} together: use a narrower access."
            )
        if everywhere and nbytes > tile.width_bytes:
            raise caller.refuse(
                f"the rows of {tile.layout} are misaligned: each must start on {nbytes} bytes."
            )

    def row(self, leading: tuple[Number, ...]) -> Row:
        return TileRow(self, leading)

    def pointer(
        self, coordinates: tuple[Number, ...], step: tuple[int, ...] = (), starts: Starts = ()
    ) -> Pointer:
        """`starts` are all that the last coordinates can be, where the caller knows."""
        tile, places, flipped, distance = self.type, list(coordinates), 0, 0
        if starts and (jump := tile.jump(step, starts)):
            (flipped, distance), step = jump, ()
        for axis, amount in enumerate(step, len(places) - len(step)):
            # A step that the layout makes the same everywhere becomes an instruction's offset.
            if (fixed := tile.fixed_distance(axis, amount)) is None:
                places[axis] += amount
            else:
                distance += fixed
        offset = offset_in(tile.layout, tile.coordinate([convert(x, uint32) for x in places]))
        start = self.payload + (
            bytes_before(offset, tile.scalar) ^ bytes_before(flipped, tile.scalar)
        )
        return start + bytes_before(distance, tile.scalar)

    def as_array(self, caller: Caller) -> Array:
        self.admit(caller)
        tile = self.type
        strides = [tile.fixed_distance(axis, 1) for axis in range(len(tile.shape))]
        if None in strides or strides[-1] != 1:
            raise caller.refuse(
                f"{tile.layout} has no plain row pitch: use ms.Mma, or pad the rows."
            )
        item = tile.scalar if tile.scalar.bits >= 8 else tile.scalar.code
        shape = (*tile.shape[:-1], tile.shape[-1] * tile.scalar.bits // item.bits)
        stride_bytes = (*(bytes_before(n, tile.scalar) for n in strides[:-1]), item.bits // 8)
        return Array(
            item.name, item.bits // 8, True, self.pointer((0,) * len(shape)), shape, stride_bytes
        )

    @operation
    def __getitem__(self, index: Any) -> Any:
        return _single(Load, self.type.scalar)(self, index)[0]

    @operation
    def __setitem__(self, index: Any, number: Any) -> None:
        if self.type.scalar.bits < 8:
            raise UsageError(
                f"One {self.type.scalar} of a tile cannot be written, since two threads must never "
                "share a byte: write whole bytes with an ms.Store."
            )
        store = _single(Store, self.type.scalar)
        store(self, index, store.access_type.fill(number))

    def _corner(
        self, caller: Caller, index: Any, shape: Any, is_aligned: bool
    ) -> tuple[Number, ...]:
        """The checked start of some rows and columns, or else the tile's own."""
        tile, (rows, columns) = self.type, shape
        if len(tile.shape) < 2 or not all(
            type(size) is int and 0 < size <= extent
            for size, extent in zip(shape, tile.shape[-2:], strict=True)
        ):
            raise caller.refuse(
                f"it was asked for {rows!r} x {columns!r} of a tile of {tile.shape}, but needs a "
                "tile with rows, and constant ints that fit in it."
            )
        places = caller.coordinates(self, index)
        rules = axis_rules(self, places) + [
            Rule(
                fits(place, size, extent),
                IndexError,
                f"the {size} {name} from {name[:-1]} {{}} are out of bounds: it has {extent}.",
                place,
            )
            for name, place, size, extent in zip(
                ("rows", "columns"), places[-2:], shape, tile.shape[-2:], strict=True
            )
        ]
        if is_aligned:
            if rows & rows - 1 or columns & columns - 1:
                raise caller.refuse(f"the block is {rows} x {columns}: make both powers of two.")
            misfit = places[-2] & rows - 1 | places[-1] & columns - 1
            sentence = f"the index is misaligned: make it a multiple of {shape}, or use column."
            rules.append(Rule(misfit == 0, ValueError, sentence))
        valid = caller.check(*rules)
        return tuple(select(valid, place, 0) for place in places)

    def _read(self, pointer: Pointer, column: Number, lanes: int) -> Lanes:
        scalar = self.type.scalar
        words = memory.load(pointer, max(lanes * scalar.bits // 8, 1), SHARED)
        if lanes * scalar.bits < 8:
            words >>= as_value(column * scalar.bits & 7, uint32)
        if lanes == 1:
            return Lanes.of_codes(scalar, Lanes(scalar.code, 1, words).codes)
        return Lanes.of_words(scalar, lanes, words)

    @operation
    def column(self, index: Any, lanes: Any) -> VectorValue:
        """A vector from consecutive rows, from `index` on: an access for each, and one check."""
        caller = Caller("column", self.type.scalar, "shared", writes=False, checked=True)
        return self.read_column(self._corner(caller, index, (lanes, 1), is_aligned=False), lanes)

    def read_column(self, places: tuple[Number, ...], lanes: int) -> VectorValue:
        rows = [self._read(self.pointer(places, (k, 0)), places[-1], 1) for k in range(lanes)]
        return VectorValue.of(gather(rows))

    @operation
    def transposed(self, index: Any, rows: Any, columns: Any) -> VectorValue:
        """A block's columns, one after another. Its sizes are powers of two that divide `index`."""
        caller = Caller("transposed", self.type.scalar, "shared", writes=False, checked=True)
        places = self._corner(caller, index, (rows, columns), is_aligned=True)
        return VectorValue.of(self.read_transposed(caller, places, rows, columns))

    def read_transposed(
        self, caller: Caller, places: tuple[Number, ...], rows: int, columns: int
    ) -> Lanes:
        tile = self.type
        piece = min(columns, CHUNK_BYTES * 8 // tile.scalar.bits)  # the lanes of one access
        self.admit_run(caller, max(piece * tile.scalar.bits // 8, 1))
        sizes = zip((rows, columns), tile.shape[-2:], strict=True)
        starts = tuple(range(0, extent - size + 1, size) for size, extent in sizes)

        def strip(first: int) -> Lanes:
            pointers = (self.pointer(places, (k, first), starts) for k in range(rows))
            return _transposed([self._read(pointer, places[-1], piece) for pointer in pointers])

        return gather([strip(first) for first in range(0, columns, piece)])


def _transposed(rows: list[Lanes]) -> Lanes:
    """Neighbouring rows are woven together until one is left, which shares the byte shuffles."""
    run = 1
    while len(rows) % 2 == 0 and rows[0].count > 1 and run * rows[0].scalar.bits < 16:
        rows = [_woven(rows[k : k + 2], run) for k in range(0, len(rows), 2)]
        run *= 2
    return _woven(rows, run)


def _woven(rows: list[Lanes], run: int) -> Lanes:
    """`run` lanes from each in turn."""
    count = rows[0].count
    starts = [row * count + start for start in range(0, count, run) for row in range(len(rows))]
    return gather(rows, [start + k for start in starts for k in range(run)])


@cache
def _single(kind: Any, scalar: Scalar) -> Any:
    return kind(scalar, 1, "shared")


@dataclass(frozen=True, repr=False)
class TileType(RecordType):
    """A layout with a scalar. What it can promise, it learns by trying every coordinate."""

    layout: Any
    scalar: Scalar
    record_class = SharedTile

    @staticmethod
    @cache
    def of(layout: Any, scalar: Scalar) -> TileType:
        tile = TileType(layout, scalar)
        if not 0 < math.prod(tile.shape) <= MAX_SHARED_BYTES * 8 or tile.offsets.min() < 0:
            raise PolicyError(
                f"{layout} cannot be a shared tile, which has from 1 to {MAX_SHARED_BYTES * 8} "
                "coordinates and no negative offset."
            )
        refuse_oversized(tile.nbytes, f"A {tile}")
        if not tile.width_bytes:
            raise PolicyError(
                f"{layout} splits the bytes of {scalar}: keep each row in whole bytes, and give a "
                "swizzle a base of a byte or more."
            )
        return tile

    @cached_property
    def shape(self) -> tuple[int, ...]:
        modes = self.layout.shape
        return tuple(map(size, modes)) if isinstance(modes, tuple) else (modes,)

    def coordinate(self, places: Any) -> Any:
        return tuple(places) if isinstance(self.layout.shape, tuple) else places[0]

    @cached_property
    def offsets(self) -> np.ndarray:
        return offset_in(self.layout, self.coordinate(np.indices(self.shape)))

    @cached_property
    def slots(self) -> int:
        """The scalars to allocate. A swizzle can reach past the last offset of what it shuffles."""
        return int(self.offsets.max()) + 1

    @property
    def nbytes(self) -> int:
        return -(-self.slots * self.scalar.bits // 8)

    @property
    def align_bytes(self) -> int:
        """TMA reckons its swizzles from multiples of 1,024 bytes."""
        return 1024 if isinstance(self.layout, ComposedLayout) else 128

    @cached_property
    def run_lanes(self) -> int:
        """Each row is made of contiguous runs of this many scalars."""
        jumps = (np.diff(self.offsets) != 1).any(axis=tuple(range(len(self.shape) - 1)))
        return math.gcd(*(np.flatnonzero(jumps) + 1).tolist()) or self.shape[-1]

    @cached_property
    def width_bytes(self) -> int:
        """The widest access that is contiguous and aligned wherever its index is aligned."""
        for nbytes in (16, 8, 4, 2, 1):
            lanes = nbytes * 8 // self.scalar.bits
            is_whole = lanes and (self.run_lanes == self.shape[-1] or self.run_lanes % lanes == 0)
            if is_whole and not (self.offsets[..., ::lanes] % lanes).any():
                return nbytes
        return 0

    @cached_property
    def swizzle_bytes(self) -> int | None:
        """The span of the hardware's swizzle that gives this layout: 0 for none, if row-major."""
        layouts, row_bytes = {0: row_major(self.shape)}, self.shape[-1] * self.scalar.bits / 8
        if row_bytes in (32, 64, 128):
            layouts[int(row_bytes)] = swizzled(self.shape, self.scalar)
        for span, layout in layouts.items():
            if np.array_equal(TileType.of(layout, self.scalar).offsets, self.offsets):
                return span
        return None

    @cache  # noqa: B019 - `of` keeps the instances anyway
    def fixed_distance(self, axis: int, amount: int) -> int | None:
        """How far a step along an axis moves, if that is the same from every coordinate."""
        if amount == 0 or amount >= self.shape[axis]:  # no such step is made, so any answer serves
            return amount
        offsets = np.moveaxis(self.offsets, axis, 0)
        distances = np.unique(offsets[amount:] - offsets[:-amount])
        return int(distances[0]) if len(distances) == 1 else None

    @cache  # noqa: B019
    def jump(self, step: tuple[int, ...], starts: Starts) -> tuple[int, int] | None:
        """The bits to flip in an offset and the distance to add, if one such pair makes a step from
        each of the starts. Under a swizzle that spares working the layout out again."""
        befores = [slice(axis.start, axis.stop, axis.step) for axis in starts]
        afters = [slice(x.start + n, x.stop + n, x.step) for x, n in zip(starts, step, strict=True)]
        outer = [slice(None)] * (len(self.shape) - len(starts))
        before, after = (self.offsets[tuple(outer + where)].ravel() for where in (befores, afters))
        for bits in range(self.slots.bit_length()):
            flipped = int(before[0] ^ after[0]) % (1 << bits)
            distances = after - (before ^ flipped)
            if (distances == distances[0]).all() and distances[0] * self.scalar.bits % 8 == 0:
                return flipped, int(distances[0])
        return None

    def register_words(self, on_gpu: bool) -> None:
        return None

    def allocate(self) -> SharedTile:
        return SharedTile(self, Pointer(builder().shared_memory(self.nbytes, self.align_bytes)))

    def __repr__(self) -> str:
        return f"tile of {self.scalar} in {self.layout!r}"


def tile_type(layout: Any, scalar: Any) -> TileType:
    layout = layout.layout if isinstance(layout, KernelLayout) else layout
    if not isinstance(layout, Layout | ComposedLayout):
        raise UsageError(
            f"A tile's layout is {layout!r}, but must have a shape: use ms.Layout, ms.row_major or "
            "ms.swizzled, outside the kernel."
        )
    return TileType.of(layout, as_scalar(scalar))


@operation
def shared_tile(layout: Any, scalar: Any) -> SharedTile:
    """A block's shared array whose coordinates go through `layout`, which counts scalars."""
    return tile_type(layout, scalar).allocate()
