"""`pack` and `unpack`: the kernels' own conversions, run over NumPy arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from .conversions import astype, beyond_range, read
from .emit.flow import for_each
from .emit.memory import Array, Route, load, store
from .emit.values import Value, as_value, either
from .errors import PolicyError
from .lanes import Lanes
from .operation import operation
from .packings import Packing, find_packing
from .scalars import SCALARS, Scalar, as_scalar, boolean, float64, int64, uint32
from .static import Static, whole_number

_CHUNK_LANES = 64
_WHOLE_CHUNKS = Route(max_bytes=_CHUNK_LANES * 8)
# Below this many chunks, interpreting takes less time than compiling would.
_COMPILE_FROM_CHUNKS = 1024


@dataclass(frozen=True)
class _Recoder(Static):
    """Converts a flat array, chunk by chunk, and flags the chunks in which a value is lost."""

    source: Scalar
    target: Scalar
    packing: Packing
    is_packing: bool

    @operation
    def __call__(self, source: Array, target: Array, faults: Array) -> None:
        source_bytes, target_bytes = (
            _CHUNK_LANES * s.bits // 8 for s in (self.source, self.target)
        )

        def recode(step: Value) -> None:
            chunk = step.to(int64)
            words = load(source.data + chunk * source_bytes, source_bytes, _WHOLE_CHUNKS)
            words = words if self.is_packing else self.packing.to_logical(words)
            lanes = Lanes(self.source, _CHUNK_LANES, words)
            words = astype(lanes, self.target).words
            if self.is_packing:
                words = self.packing.to_stored(words)
                lost = as_value(_is_lost(read(lanes), self.target), boolean, _CHUNK_LANES)
                store(faults.data + chunk, (lost.view(int64) != 0).to(uint32), 1)
            store(target.data + chunk * target_bytes, words, target_bytes, _WHOLE_CHUNKS)

        for_each(faults.shape[0], recode)

    def run(self, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bytes that `source`'s become, and the chunks that lost a value."""
        source = source.reshape(-1).view(np.uint8)
        source_bytes, target_bytes = (
            _CHUNK_LANES * s.bits // 8 for s in (self.source, self.target)
        )
        chunks, spare_bytes = divmod(source.size, source_bytes)
        target = np.empty((chunks + 1) * target_bytes, np.uint8)
        faults = np.zeros(chunks + 1, np.uint8)
        if chunks >= _COMPILE_FROM_CHUNKS:
            _compiled(self, source, target, faults[:-1])
        elif chunks:
            self(source, target, faults[:-1])
        if spare_bytes:
            last = np.zeros(source_bytes, np.uint8)
            last[:spare_bytes] = source[-spare_bytes:]
            self(last, target[-target_bytes:], faults[-1:])
        return target[: source.size * self.target.bits // self.source.bits], faults


@njit(nogil=True)
def _compiled(recoder: Any, source: Any, target: Any, faults: Any) -> None:
    recoder(source, target, faults)


def _is_lost(numbers: Value, target: Scalar) -> Any:
    """Whether the target has no value for each number. A float may be rounded to a float."""
    if not numbers.scalar.is_float and not target.is_float:
        return either(*beyond_range(numbers, target))
    numbers = numbers if numbers.scalar.is_float else numbers.to(float64)
    if not target.is_float:
        inside = (numbers >= float(target.min)) & (numbers < float(target.max + 1))
        return ~inside | (numbers.intrinsic("trunc") != numbers)
    limit = min(target.max, numbers.scalar.max)
    is_kept = (numbers >= -limit) & (numbers <= limit)
    if target.has_infinity:
        is_kept |= (numbers == math.inf) | (numbers == -math.inf)
    return ~(is_kept | (numbers != numbers)) if target.has_nan else ~is_kept


def _rows(array: Any, axis: int, function: str) -> np.ndarray:
    array = np.asarray(array)
    if array.ndim == 0:
        raise PolicyError(f"{function} got a single number, but needs an array with an axis.")
    return np.ascontiguousarray(np.moveaxis(array, axis, -1), array.dtype.newbyteorder("="))


def pack(values: Any, scalar: Any, axis: int = -1, packing: str = "low_first") -> np.ndarray:
    """The values as the uint8 array that holds them as `scalar`, packed along `axis`.

    Each row is padded with zero bits to a whole byte, or for "awq" to a whole word.
    """
    scalar = as_scalar(scalar)
    order, rows = find_packing(packing, scalar), _rows(values, axis, "pack")
    rows = rows.view(np.uint8) if rows.dtype == np.bool_ else rows
    source = SCALARS.get(rows.dtype.name)
    if source is None:
        raise PolicyError(f"pack got an array of {rows.dtype}, but takes integers or floats.")
    if source.bits < 8:  # ml_dtypes keeps one in each byte
        source, rows = source.lane, rows.astype(source.lane.dtype)
    if padding := -rows.shape[-1] % max(order.group_bytes * 8 // scalar.bits, 1):
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padding)])
    recoder = _Recoder(source, scalar, order, is_packing=True)
    packed, faults = recoder.run(rows)
    if faults.any():
        chunk = rows.reshape(-1)[faults.argmax() * _CHUNK_LANES :][:_CHUNK_LANES]
        culprit = next(x for x in chunk if recoder.run(np.full(_CHUNK_LANES, x))[1].any())
        kind = "numbers" if scalar.is_float else "whole numbers"
        raise PolicyError(
            f"pack got {culprit}, but {scalar} holds {kind} from {scalar.min} to {scalar.max}: "
            "round and clip the values first."
        )
    row_bytes = rows.shape[-1] * scalar.bits // 8
    return np.ascontiguousarray(np.moveaxis(packed.reshape(*rows.shape[:-1], row_bytes), -1, axis))


def unpack(
    packed: Any, scalar: Any, count: int, axis: int = -1, packing: str = "low_first"
) -> np.ndarray:
    """The first `count` scalars of each row along `axis` of an integer array.

    They come in the scalar's dtype if NumPy has it, and otherwise as a lane is read.
    """
    scalar, count = as_scalar(scalar), whole_number("count", count, 0)
    order, rows = find_packing(packing, scalar), _rows(packed, axis, "unpack")
    if rows.dtype.kind not in "iu":
        raise PolicyError(f"unpack got an array of {rows.dtype}, but takes integers: use a view.")
    group_bytes = max(order.group_bytes, scalar.bits // 8)
    needed_bytes = -(-count * scalar.bits // (8 * group_bytes)) * group_bytes
    rows = rows.view(np.uint8)
    if needed_bytes > rows.shape[-1]:
        raise PolicyError(
            f"unpack got count={count}, which takes {needed_bytes} bytes of {scalar}, but a row "
            f"has {rows.shape[-1]}."
        )
    target = scalar if scalar.dtype.name == scalar.name else scalar.lane
    recoder = _Recoder(scalar, target, order, is_packing=False)
    values = recoder.run(np.ascontiguousarray(rows[..., :needed_bytes]))[0].view(target.dtype)
    values = values.reshape(*rows.shape[:-1], needed_bytes * 8 // scalar.bits)[..., :count]
    return np.ascontiguousarray(np.moveaxis(values, -1, axis))
