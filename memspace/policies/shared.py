"""Shared memory that is aligned for wide accesses."""

from __future__ import annotations

import math
from typing import Any

from ..vector.emit.memory import NewArray
from ..vector.errors import TooLarge, UsageError
from ..vector.host_memory import alignment_bytes, packed_shape
from ..vector.operation import operation
from ..vector.scalars import as_scalar

MAX_SHARED_BYTES = 227 * 1024  # the most that any GPU gives a block


def refuse_oversized(nbytes: int, what: str) -> None:
    if nbytes > MAX_SHARED_BYTES:
        raise TooLarge(
            f"{what} takes {nbytes} bytes of shared memory, but no GPU gives a block more than "
            f"{MAX_SHARED_BYTES}: use a smaller tile."
        )


@operation
def shared_array(shape: Any, scalar: Any, align: int = 128) -> NewArray:
    """An array that the threads of a block share. `shape` counts scalars, sub-byte ones too."""
    extents = shape if isinstance(shape, tuple) else (shape,)
    if not extents or any(type(n) is not int or n < 1 for n in (*extents, align)):
        raise UsageError(
            "shared_array needs positive integer constants for its shape and alignment: compute "
            "them outside the kernel."
        )
    scalar = as_scalar(scalar)
    extents = packed_shape(extents, scalar)
    refuse_oversized(math.prod(extents) * scalar.dtype.itemsize, f"shared_array({shape}, {scalar})")
    return NewArray(scalar, extents, max(alignment_bytes(align, 1024), scalar.dtype.itemsize))
