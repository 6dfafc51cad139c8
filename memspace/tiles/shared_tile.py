"""Shared memory that is indexed through a layout."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from tensor_layouts import ComposedLayout, Layout, size

from ..policies.policy import Load, Store
from ..policies.rows import Caller, Row, RowSource, axis_rules, bytes_before
from ..policies.shared import MAX_SHARED_BYTES, refuse_oversized
from ..vector.emit import memory
from ..vector.emit.builder import builder, cpu, on_gpu
from ..vector.emit.checks import Rule
from ..vector.emit.memory import Array, Pointer, Route
from ..vector.emit.records import RecordType
from ..vector.emit.values import Number, as_value, convert, in_range, select
from ..vector.errors import PolicyError, UsageError
from ..vector.lanes import Lanes, gather
from ..vector.operation import operation
from ..vector.scalars import Scalar, as_scalar, uint32
from ..vector.vectors import Vector, VectorValue
from .layouts import KernelLayout, floor_divmod, offset_in

SHARED = Route("shared")
NOT_READY = "stages that are not ready"  # in a simulated thread's state: their addresses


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

    def pointer(self, coordinates: tuple[Number, ...], step: tuple[int, ...] = ()) -> Pointer:
        tile, places, distance = self.type, list(coordinates), 0
        for axis, amount in enumerate(step, len(places) - len(step)):
            # A step that the layout makes the same everywhere becomes an instruction's offset.
            if (fixed := tile.fixed_distance(axis, amount)) is None:
                places[axis] += amount
            else:
                distance += fixed
        offset = offset_in(tile.layout, tile.coordinate([convert(x, uint32) for x in places]))
        start = self.payload + bytes_before(offset, tile.scalar)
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
        store = _single(Store, self.type.scalar)
        store(self, index, store.access_type.fill(number))

    @operation
    def column(self, index: Any, lanes: Any) -> VectorValue:
        """A vector from consecutive rows, from `index` on: an access for each, and one check."""
        tile = self.type
        caller = Caller("column", tile.scalar, "shared", writes=False, checked=True)
        if len(tile.shape) < 2 or type(lanes) is not int or lanes > tile.shape[-2]:
            raise caller.refuse("needs a tile with rows, and a constant number of them to read.")
        vector, places = Vector(tile.scalar, lanes), caller.coordinates(self, index)
        fits = in_range(places[-2], tile.shape[-2] - lanes + 1)
        sentence = (
            f"the {lanes} rows from row {{}} are out of bounds: the tile has {tile.shape[-2]}."
        )
        valid = caller.check(
            *axis_rules(self, places), Rule(fits, IndexError, sentence, places[-2])
        )
        places = tuple(select(valid, place, 0) for place in places)
        code, scalars = tile.scalar.code, []
        for k in range(lanes):
            words = memory.load(self.pointer(places, (k, 0)), code.bits // 8, SHARED)
            if tile.scalar.bits < 8:
                words >>= as_value(places[-1] * tile.scalar.bits & 7, uint32)
            scalars.append(Lanes.of_codes(tile.scalar, Lanes(code, 1, words).codes))
        return VectorValue(vector, gather(scalars).words)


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
                f"{layout} splits the bytes of {scalar}: keep each row in whole bytes."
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

    @cache  # noqa: B019 - `of` keeps the instances anyway
    def fixed_distance(self, axis: int, amount: int) -> int | None:
        """How far a step along an axis moves, if that is the same from every coordinate."""
        if amount == 0 or amount >= self.shape[axis]:
            return amount
        offsets = np.moveaxis(self.offsets, axis, 0)
        distances = np.unique(offsets[amount:] - offsets[:-amount])
        return int(distances[0]) if len(distances) == 1 else None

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
