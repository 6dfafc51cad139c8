"""Aligned NumPy arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .errors import PolicyError
from .scalars import SCALARS, Scalar, dtype_name
from .static import whole_number


def alignment_bytes(align: Any, highest: int | None = None) -> int:
    align = whole_number("align", align, 1, highest)
    if align & (align - 1):
        raise PolicyError(f"align is {align}, but must be a power of two.")
    return align


def packed_shape(shape: Any, scalar: Scalar) -> tuple[int, ...]:
    """The shape of the array that holds `shape` scalars, each row padded to a whole byte."""
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    extents = tuple(whole_number("An extent", extent, 0) for extent in extents)
    if scalar.bits >= 8 or not extents:
        return extents
    return (*extents[:-1], -(-extents[-1] * scalar.bits // 8))


def aligned_empty(shape: Any, dtype: Any, align: int = 128) -> np.ndarray:
    """An uninitialised NumPy array that starts on `align` bytes, as device memory does.

    A scalar that NumPy lacks gives the integer array that holds it: `shape` counts scalars.
    """
    align = alignment_bytes(align)
    is_numpys = isinstance(dtype, np.dtype | type)
    scalar = None if is_numpys else SCALARS.get(dtype_name(dtype))
    shape = packed_shape(shape, scalar or SCALARS["uint8"])
    dtype = scalar.dtype if scalar else np.dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + align, np.uint8)
    start = -memory.ctypes.data % align
    return memory[start : start + nbytes].view(dtype).reshape(shape)
