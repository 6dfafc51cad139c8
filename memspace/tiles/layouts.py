"""`tensor-layouts`' layouts as device code. The algebra is that package's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensor_layouts import ComposedLayout, Layout, Swizzle, compose, size

from ..vector.emit.values import Number, Value, convert
from ..vector.errors import PolicyError, UsageError
from ..vector.operation import operation
from ..vector.scalars import as_scalar, int64
from ..vector.static import Static, as_static, whole_number
from ..vector.vectors import is_integer

CHUNK_BYTES = 16  # the widest access, which a swizzle must keep whole
_CHUNKS_ACROSS_BANKS = 8


def floor_divmod(number: Number, divisor: int) -> tuple[Number, Number]:
    """Python's `divmod`, for run-time numbers and NumPy arrays too."""
    if divisor & divisor - 1 == 0:
        return number >> divisor.bit_length() - 1, number & divisor - 1
    quotient = number // divisor
    if isinstance(number, Value) and number.scalar.is_signed:
        quotient -= (quotient * divisor > number).to(number.scalar)
    return quotient, number - quotient * divisor


def offset_in(layout: Any, coordinate: Any) -> Number:
    """`layout(coordinate)`."""
    if isinstance(layout, Layout):
        return _strided_offset(coordinate, layout.shape, layout.stride)
    if isinstance(layout, ComposedLayout):
        return offset_in(layout.outer, layout.offset + offset_in(layout.inner, coordinate))
    if not isinstance(layout, Swizzle):
        raise UsageError(
            f"{layout!r} is not made of Layouts and Swizzles, so it has no device code."
        )
    if isinstance(coordinate, tuple):
        raise UsageError(f"{layout} takes one integer: compose it with a Layout for coordinates.")
    mask = (1 << layout.bits) - 1 << layout.base
    if layout.shift >= 0:
        return coordinate ^ coordinate >> layout.shift & mask
    return coordinate ^ (coordinate & mask) << -layout.shift


def _strided_offset(coordinate: Any, shape: Any, stride: Any) -> Number:
    if isinstance(coordinate, tuple):
        if not isinstance(shape, tuple) or len(shape) != len(coordinate):
            raise UsageError(
                f"A coordinate of {len(coordinate)} parts does not fit the shape {shape}."
            )
        return sum(map(_strided_offset, coordinate, shape, stride))
    if not isinstance(shape, tuple):
        return coordinate * stride
    parts = []
    for mode in shape[:-1]:  # the first mode is the fastest, and the last is unbounded
        coordinate, part = floor_divmod(coordinate, size(mode))
        parts.append(part)
    return sum(map(_strided_offset, (*parts, coordinate), shape, stride))


def _integers(coordinate: Any) -> Any:
    if isinstance(coordinate, tuple):
        return tuple(map(_integers, coordinate))
    if not is_integer(coordinate):
        raise UsageError("A layout takes integers in a kernel: slice it outside.")
    return convert(coordinate, int64)


@dataclass(frozen=True, repr=False)
class KernelLayout(Static):
    """What a kernel sees of a layout or a swizzle."""

    layout: Any

    @property
    def shape(self) -> Any:
        return getattr(self.layout, "shape", None)

    @operation
    def __call__(self, *coordinate: Any) -> Number:
        return offset_in(
            self.layout, _integers(coordinate[0] if len(coordinate) == 1 else coordinate)
        )

    def __repr__(self) -> str:
        return repr(self.layout)


for _foreign in (Layout, ComposedLayout, Swizzle):
    Static.register(_foreign)
    as_static.register(_foreign, KernelLayout)


def checked_shape(shape: Any) -> tuple[int, ...]:
    extents = shape if isinstance(shape, tuple | list) and shape else (shape,)
    return tuple(whole_number("An extent", extent) for extent in extents)


def row_major(shape: Any, padding: int = 0) -> Any:
    """The layout of a C array, with `padding` spare scalars after each row."""
    extents, strides = checked_shape(shape), [1]
    for extent in (extents[-1] + whole_number("padding", padding, 0), *extents[-2::-1]):
        strides.insert(0, strides[0] * extent)
    return Layout(extents, tuple(strides[1:]))


def swizzled(shape: Any, scalar: Any, rows_apart: int = 1) -> Any:
    """A row-major layout whose 16-byte chunks are shuffled so that no bank is asked for twice.

    That holds along a row, and down a column for eight threads that are `rows_apart` rows apart.
    """
    extents, scalar = checked_shape(shape), as_scalar(scalar)
    chunk_lanes = CHUNK_BYTES * 8 // scalar.bits
    if extents[-1] % chunk_lanes:
        raise PolicyError(
            f"swizzled got rows of {extents[-1]} x {scalar}, but shuffles chunks of {CHUNK_BYTES} "
            f"bytes: make the last extent a multiple of {chunk_lanes}."
        )
    chunks_apart = extents[-1] // chunk_lanes * whole_number("rows_apart", rows_apart)
    twos, most = (
        (chunks_apart & -chunks_apart).bit_length() - 1,
        _CHUNKS_ACROSS_BANKS.bit_length() - 1,
    )
    swizzle = Swizzle(min(twos, most), chunk_lanes.bit_length() - 1, max(twos, most))
    return compose(swizzle, row_major(extents))
