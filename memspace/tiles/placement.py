"""Where a tile lies in an array."""

from __future__ import annotations

from operator import mul
from typing import Any

from ..policies.rows import FAR, ArrayRow, Caller, axis_rules, bytes_before, fits
from ..vector.emit.memory import Array
from ..vector.emit.values import Number, clamp, convert, in_range
from ..vector.scalars import int32, int64
from .team import check_agreement

Places = tuple[Number, ...]
Box = list[tuple[Number, Number]]  # for each axis, the start and the stop of some places


def is_within(box: Box, places: Places) -> Number:
    inside = True
    for place, (start, stop) in zip(places, box, strict=True):
        inside &= (convert(place, int32) >= start) & (convert(place, int32) < stop)
    return inside


class Placement:
    """`shape` scalars from `index` on, along the array's last axes."""

    def __init__(self, caller: Caller, array: Array, index: Any, shape: tuple[int, ...]) -> None:
        self.caller, self.array, self.shape, self.scalar = caller, array, shape, caller.scalar
        self.index = caller.coordinates(array, index)
        if len(self.index) < len(shape):
            raise caller.refuse(f"the array has {len(self.index)} axes, but the tile {len(shape)}.")
        check_agreement(caller, *self.index)
        outer_axes = len(self.index) - len(shape)
        self.outer, self.origin = self.index[:outer_axes], self.index[outer_axes:]
        self.valid = caller.check(*axis_rules(array, self.outer))

        self.row = ArrayRow(array, self.index[:-1], caller)
        self.corner = self.row.start + bytes_before(self.index[-1], self.scalar)
        self.extents = (*array.shape[outer_axes:-1], self.row.length)
        self.stride_bytes = array.stride_bytes[outer_axes:-1]
        self.is_plain = self.valid & self.row.is_contiguous & self.starts_on_a_byte()

    def starts_on_a_byte(self) -> Number:
        return (self.index[-1] * self.scalar.bits & 7) == 0

    def distance_bytes(self, places: Places) -> Number:
        """From the corner, in a plain array."""
        *rows, column = (convert(place, int64) for place in places)
        return sum(map(mul, rows, self.stride_bytes)) + bytes_before(column, self.scalar)

    def in_array(self, places: Places) -> tuple[Places, Number]:
        """A place's index in the array, and whether its row is there."""
        index = tuple(
            clamp(start, -FAR, FAR) + convert(x, int64)
            for start, x in zip(self.origin, places, strict=True)
        )
        has_row = True
        for place, extent in zip(index[:-1], self.extents, strict=False):
            has_row &= in_range(place, extent)
        return (*self.outer, *index), has_row

    def is_aligned_to(self, nbytes: int) -> Number:
        """Whether the tile's rows are contiguous in the array, and start on `nbytes`."""
        misfit = self.corner.misalignment(nbytes)
        for stride in self.stride_bytes:
            misfit |= stride & nbytes - 1
        return self.is_plain & (misfit == 0)

    def is_inside(self, margin: int = 0) -> Number:
        """Whether the array holds the tile, and `margin` more scalars at each end of its rows."""
        return self._has_rows() & self._has_columns(margin)

    def _has_rows(self) -> Number:
        inside = True
        for start, span, extent in zip(self.origin[:-1], self.shape, self.extents, strict=False):
            inside &= fits(start, span, extent)
        return inside

    def _has_columns(self, margin: int) -> Number:
        return fits(self.origin[-1] - margin, self.shape[-1] + 2 * margin, self.extents[-1])

    def box(self, before: int = 0, after: int = 0) -> Box:
        """The places in the array, as int32s, with each row cut short by so many scalars at its
        ends. A negative number lengthens it."""
        box, margins = [], [(0, 0)] * (len(self.shape) - 1) + [(before, after)]
        axes = zip(self.origin, self.extents, self.shape, margins, strict=True)
        for place, extent, size, (first, spare) in axes:
            ends = (end - clamp(place, -FAR, FAR) for end in (first, extent - spare))
            start, stop = (convert(clamp(end, 0, size), int32) for end in ends)
            box.append((start, stop))
        return box
