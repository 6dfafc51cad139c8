"""Where a fragment lies in an array or a shared tile, and whether it may."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ..policies.rows import ArrayRow, Caller, RowSource, axis_rules, bytes_before, fits, open_row
from ..vector.emit.builder import on_gpu
from ..vector.emit.checks import Rule, scratch_memory
from ..vector.emit.memory import Pointer, select_pointer
from ..vector.emit.threads import WARP_THREADS, block_threads, thread_index
from ..vector.emit.values import Number, clamp, in_range, select

_MAX_PITCH_SCALARS = 2**31  # the instructions take a 32-bit stride


def as_stored(major: Number, minor: Number, transposed: bool) -> tuple[Number, Number]:
    """A fragment's coordinates as memory's row and column, or the reverse."""
    return (minor, major) if transposed else (major, minor)


def check_whole_warp(caller: Caller) -> None:
    """It gates no access, so that addresses which are known to be good stay constants."""
    if on_gpu():
        is_whole = (thread_index() | WARP_THREADS - 1) < block_threads()
        sentence = "a fragment needs a whole warp: launch blocks of a multiple of 32 threads."
        caller.check(Rule(is_whole, ValueError, sentence))


@dataclass(frozen=True)
class Footprint:
    """The rectangle that a fragment covers in memory, and what its instructions ask of it."""

    rows: int
    columns: int
    transposed: bool  # memory's rows run along the fragment's major axis
    stride: int | None  # the scalars from one row to the next, where the array does not say
    start_bytes: int
    pitch_bytes: int

    @property
    def spans(self) -> tuple[int, int]:
        """The rows and the columns that it takes of an array. A 1-d array's are all columns."""
        return self.rows, self.columns + (self.rows - 1) * (self.stride or 0)

    def stored(self, major: Number, minor: Number) -> tuple[Number, Number]:
        return as_stored(major, minor, self.transposed)


@dataclass(frozen=True)
class Placement:
    """A footprint at some coordinates of an array."""

    caller: Caller
    footprint: Footprint
    array: Any
    coordinates: tuple[Number, ...]
    # For an array, the corner and the bytes from row to row. A shared tile has its layout.
    corner: Pointer | None = None
    pitch: Number = 0

    @classmethod
    def of(cls, caller: Caller, footprint: Footprint, array: Any, coordinates: Any) -> Placement:
        stride, rank = footprint.stride, len(coordinates)
        if stride is None and rank < 2:
            raise caller.refuse("a 1-d array has no row pitch: give the fragment stride=.")
        if stride and rank > 1:
            raise caller.refuse(f"a {rank}-d array has its own row pitch: leave stride= out.")
        if isinstance(array, RowSource):
            if stride is not None:
                raise caller.refuse("a shared tile has its own layout: leave stride= out.")
            array.admit_run(caller, footprint.start_bytes)
            return cls(caller, footprint, array, coordinates)
        row = ArrayRow(array, coordinates[:-1], caller)
        corner = row.start + bytes_before(coordinates[-1], caller.scalar)
        pitch = array.stride_bytes[-2] if stride is None else bytes_before(stride, caller.scalar)
        return cls(caller, footprint, array, coordinates, corner, pitch)

    @property
    def _outer_axes(self) -> int:
        """The axes that the footprint does not span."""
        return len(self.coordinates) - (2 if self.footprint.stride is None else 1)

    def outer_rules(self) -> list[Rule]:
        return axis_rules(self.array, self.coordinates[: self._outer_axes])

    def extents(self, end: Number | None = None) -> tuple[Number, Number]:
        """The rows and the columns of the array that the footprint lies in."""
        length = open_row(self.caller, self.array, self.coordinates[:-1]).length
        rows = self.array.shape[-2] if self.footprint.stride is None else self.footprint.rows
        return rows, length if end is None else clamp(end, 0, length)

    @property
    def origin(self) -> tuple[Number, Number]:
        return self.coordinates[-2] if self.footprint.stride is None else 0, self.coordinates[-1]

    def bounds_rules(self, end: Number | None = None) -> list[Rule]:
        parts = zip(
            ("row", "column"), self.origin, self.footprint.spans, self.extents(end), strict=True
        )
        return [
            Rule(
                fits(start, span, extent),
                IndexError,
                f"the {span} {name}s from {name} {{}} are out of bounds: the whole tile must lie "
                "inside the array. Pad the array, or use ms.Mma and .masked.",
                start,
                (f" The array has {{}} {name}s.", extent),
            )
            for name, start, span, extent in parts
        ]

    def alignment_rules(self) -> list[Rule]:
        shape, scalar, column = self.footprint, self.caller.scalar, self.coordinates[-1]
        if self.corner is None:
            is_contiguous, misfit = True, column & shape.start_bytes * 8 // scalar.bits - 1
        else:
            row = ArrayRow(self.array, self.coordinates[:-1], self.caller)
            is_contiguous = row.is_contiguous
            misfit = row.misalignment(self.corner, shape.start_bytes)
            misfit |= column & 8 // scalar.bits - 1 if scalar.bits < 8 else 0
        least_pitch = bytes_before(shape.columns, scalar) * self.caller.writes
        pitch_fits = (self.pitch & shape.pitch_bytes - 1) == 0
        pitch_fits &= in_range(
            self.pitch - least_pitch, bytes_before(_MAX_PITCH_SCALARS, scalar) - least_pitch
        )
        return [
            Rule(is_contiguous, ValueError, "the last axis is strided: pass a contiguous copy."),
            Rule(
                self.corner is None or pitch_fits,
                ValueError,
                f"the row pitch of {{}} bytes is misaligned or out of range: it must be a multiple "
                f"of {shape.pitch_bytes}, at least {least_pitch} and under 2^31 scalars. Pad the "
                "rows.",
                self.pitch,
            ),
            Rule(
                misfit == 0,
                ValueError,
                f"the tile at column {{}} is misaligned: it must start on {shape.start_bytes} "
                "bytes, whatever the array's offset and pitch. Or use ms.Mma and .masked.",
                column,
            ),
        ]

    def check(self) -> Number:
        """All that an exact call needs. Gives whether it may touch memory."""
        return self.caller.check(*self.outer_rules(), *self.bounds_rules(), *self.alignment_rules())

    def is_exact(self, end: Number | None) -> Number:
        """Whether a masked call can move the whole tile as an exact one does."""
        rules = self.bounds_rules(end) + self.alignment_rules()
        return reduce(operator.and_, (rule.holds for rule in rules))

    def _check_room(self) -> None:
        """That the tile fits somewhere in the array. For a constant shape, this folds."""
        parts = zip(self.bounds_rules(), self.footprint.spans, self.extents(), strict=True)
        rules = (rule._replace(holds=extent >= span) for rule, span, extent in parts)
        self.caller.check(*rules, at_once=True)

    def harmless_unless(self, valid: Number, space: str) -> Placement:
        """A warp-wide load cannot be skipped without a branch, so a bad one reads elsewhere."""
        if valid is True:
            return self
        if space == "shared":  # it has no scratch memory, so the array's own start stands in
            self._check_room()
        if self.corner is None:
            return replace(self, coordinates=tuple(select(valid, x, 0) for x in self.coordinates))
        if space == "shared":
            elsewhere = self.array.data + -self.array.data.misalignment(32, space)
        else:
            elsewhere = scratch_memory(bytes_before(self.footprint.columns, self.caller.scalar))
        corner = select_pointer(valid, self.corner, elsewhere)
        return replace(self, corner=corner, pitch=select(valid, self.pitch, 0))

    def pointer(self, row: Number, column: Number, step: tuple[int, int] = (0, 0)) -> Pointer:
        """A place in a footprint that has passed its checks, and a constant `step` from there."""
        if self.corner is None:
            *outer, first_row, first_column = self.coordinates
            return self.array.pointer((*outer, first_row + row, first_column + column), step)
        scalar = self.caller.scalar
        start = self.corner + (row * self.pitch + bytes_before(column, scalar))
        return start + step[0] * self.pitch + bytes_before(step[1], scalar)

    def scalar_pointer(self, row: Number, column: Number) -> Pointer:
        """The scalar, or its byte, at the array's own coordinates, whatever the strides."""
        stride, leading = self.footprint.stride, self.coordinates[: self._outer_axes]
        if stride is None:
            leading += (row,)
        unit_bytes = self.caller.scalar.unit_bytes
        return open_row(self.caller, self.array, leading).run(
            column + row * (stride or 0), unit_bytes
        )[0]
