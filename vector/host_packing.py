"""`pack` and `unpack`: the kernels' own conversions, run over NumPy arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import njit, types

from .conversions import beyond_range, convert, read
from .emit.builder import cpu
from .emit.flow import for_each, when
from .emit.memory import Array, Pointer, Route, load, store
from .emit.values import Number, Value, as_value, constant, either, lesser, select
from .errors import PolicyError
from .lanes import Lanes
from .operation import operation
from .packings import Packing, find_packing
from .reductions import fold
from .scalars import SCALARS, Scalar, as_scalar, boolean, float64, int64, uint8, uint32
from .static import Static, whole_number

_CHUNK_BYTES = 256  # of the wider scalar
_WHOLE_CHUNKS = Route(max_bytes=_CHUNK_BYTES)
# A format is compiled once interpreting it has cost about what compiling will.
_COMPILE_AFTER_LANES = 1 << 20
_LANES_PER_CALL = 1 << 12  # the interpreter's fixed cost
_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class _Recode(Static):
    """Fills one flat array of bytes from another, and tells whether a value was lost."""

    source: Scalar
    target: Scalar
    packing: Packing
    is_packing: bool

    @operation
    def __call__(self, source: Array, target: Array) -> Value:
        count = _CHUNK_BYTES * 8 // max(self.source.bits, self.target.bits)
        in_bytes, out_bytes = (count * s.bits // 8 for s in (self.source, self.target))
        last_in = Pointer(cpu().allocate(in_bytes + out_bytes + 2))
        last_out, flags = last_in + in_bytes, last_in + (in_bytes + out_bytes)
        store(last_in, constant(uint32, 0, in_bytes // 4), in_bytes, _WHOLE_CHUNKS)
        store(flags, constant(uint32, 0), 2)

        def recode(here: Pointer, there: Pointer) -> None:
            words = load(here, in_bytes, _WHOLE_CHUNKS)
            words = words if self.is_packing else self.packing.to_logical(words)
            lanes = Lanes(self.source, count, words)
            rounding = "nearest" if self.target.is_float else "zero"
            words = convert(lanes, self.target, rounding, saturate=False).words
            if self.is_packing:
                words = self.packing.to_stored(words)
                lost = as_value(_is_lost(read(lanes), self.target), boolean, count)
                is_any_lost = fold(lost.padded(64).view(int64), operator.or_) != 0
                # Independent steps can neither branch nor sum, so each marks one of two flags.
                store(flags + select(is_any_lost, 0, 1), constant(uint32, 1), 1)
            store(there, words, out_bytes, _WHOLE_CHUNKS)

        def recode_rest() -> None:
            read_bytes, written_bytes = chunks * in_bytes, chunks * out_bytes
            _copy(source.data + read_bytes, last_in, lesser(source.shape[0] - read_bytes, in_bytes))
            recode(last_in, last_out)
            _copy(last_out, target.data + written_bytes, target.shape[0] - written_bytes)

        chunks = lesser(source.shape[0] // in_bytes, target.shape[0] // out_bytes)
        _each(chunks, lambda k: recode(source.data + k * in_bytes, target.data + k * out_bytes))
        when(chunks * out_bytes < target.shape[0], recode_rest)
        return load(flags, 1) != 0


def _each(count: Number, body: Callable[[Value], None]) -> None:
    when(count > 0, lambda: for_each(count, lambda step: body(step.to(int64))))


def _copy(source: Pointer, target: Pointer, nbytes: Number) -> None:
    _each(nbytes, lambda k: store(target + k, load(source + k, 1), 1))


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


class _Recoder:
    """All that calls with one format share, so that a small call has little left to do."""

    def __init__(self, recode: _Recode, unpacked_dtype: np.dtype) -> None:
        packed = recode.target if recode.is_packing else recode.source
        self.recode, self.dtype, self.bits = recode, unpacked_dtype, packed.bits
        self.group_lanes = max(recode.packing.group_bytes * 8 // packed.bits, 1)
        self.interpreted_lanes = 0
        self.compiled: Any = None
        self.run: Callable[[np.ndarray, np.ndarray], bool] = self._interpret

    def _interpret(self, source: np.ndarray, target: np.ndarray) -> bool:
        recode = self.recode
        self.interpreted_lanes += source.size * 8 // recode.source.bits + _LANES_PER_CALL
        if self.interpreted_lanes < _COMPILE_AFTER_LANES:
            return recode(source, target)
        arrays = tuple(types.Array(types.uint8, 1, "C", readonly=r) for r in (True, False))
        self.compiled = njit(arrays, nogil=True)(lambda source, target: recode(source, target))
        self.run = self.compiled.get_overload(arrays)  # the types never change: skip the dispatch
        return self.run(source, target)


@cache
def _packer(dtype: np.dtype, scalar: Scalar, packing: str) -> _Recoder:
    source = uint8 if dtype == np.bool_ else SCALARS.get(dtype.name)
    if source is None:
        raise PolicyError(f"pack got an array of {dtype}, but takes integers or floats.")
    if source.bits < 8:  # ml_dtypes keeps one in each byte
        source, dtype = source.lane, source.lane.dtype
    recode = _Recode(source, scalar, find_packing(packing, scalar), is_packing=True)
    return _Recoder(recode, np.dtype(dtype.type))  # in this machine's byte order


@cache
def _unpacker(scalar: Scalar, packing: str) -> _Recoder:
    target = scalar if scalar.dtype.name == scalar.name else scalar.lane
    recode = _Recode(scalar, target, find_packing(packing, scalar), is_packing=False)
    return _Recoder(recode, target.dtype)


def _axis(array: np.ndarray, axis: Any, function: str) -> int:
    """The axis counted from the end, so that the last is -1."""
    if array.ndim == 0:
        raise PolicyError(f"{function} got a single number, but needs an array with an axis.")
    if type(axis) is int and axis == -1:
        return -1
    return whole_number("axis", axis, -array.ndim, array.ndim - 1) % array.ndim - array.ndim


# Packing along another axis moves only each group's few scalars: transposing is far slower.
def _grouped(array: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Each run of `size` along `axis`, padded with zeros, on a new last axis."""
    shape = list(array.shape)
    shape[axis] = -(-shape[axis] // size)
    groups = np.zeros((*shape, size), array.dtype)
    for k in range(size):
        members = array.swapaxes(axis, 0)[k::size]
        groups[..., k].swapaxes(axis, 0)[: len(members)] = members
    return groups


def _ungrouped(groups: np.ndarray, axis: int, count: int) -> np.ndarray:
    """The inverse of `_grouped`, cut to `count` along `axis`."""
    *shape, size = groups.shape
    shape[axis] = count
    array = np.empty(shape, groups.dtype)
    for k in range(size):
        members = array.swapaxes(axis, 0)[k::size]
        members[...] = groups[..., k].swapaxes(axis, 0)[: len(members)]
    return array


def _bytes(array: np.ndarray) -> np.ndarray:
    flat = array.ravel()
    return flat if flat.dtype is _BYTE else flat.view(_BYTE)


def _first_lost(recoder: _Recoder, values: np.ndarray, room: np.ndarray) -> Any:
    while half := len(values) // 2:
        is_in_first = recoder.run(_bytes(values[:half]), room[: -(-half * recoder.bits // 8)])
        values = values[:half] if is_in_first else values[half:]
    return values[0]


def _were_rounded(values: Any, array: np.ndarray) -> bool:
    """NumPy makes float64 of such a list as `[2**63 + 1, 1]`."""
    if not isinstance(values, list | tuple) or array.dtype != np.float64:
        return False
    return bool((np.array(values, object) != array)[~np.isnan(array)].any())


def pack(values: Any, scalar: Any, axis: int = -1, packing: str = "low_first") -> np.ndarray:
    """The values as the uint8 array that holds them as `scalar`, packed along `axis`.

    Each row is padded with zero bits to a whole byte, or for "awq" to a whole word.
    """
    scalar, rows = as_scalar(scalar), np.asarray(values)
    recoder, axis = _packer(rows.dtype, scalar, str(packing)), _axis(rows, axis, "pack")
    if rows is not values and not scalar.is_float and _were_rounded(values, rows):
        raise PolicyError(f"pack got a list that NumPy rounds to floats: make it a {scalar} array.")
    shape, rows = rows.shape, np.asarray(rows, recoder.dtype)
    lanes = shape[axis] + -shape[axis] % recoder.group_lanes
    row_bytes = lanes * recoder.bits // 8
    if axis != -1:
        groups = pack(_grouped(rows, axis, recoder.group_lanes), scalar, -1, packing)
        return _ungrouped(groups, axis, row_bytes)
    if lanes != shape[-1] and rows.size > shape[-1]:  # one row's end is the array's
        padded = np.zeros((*shape[:-1], lanes), rows.dtype)
        padded[..., : shape[-1]] = rows
        rows = padded
    packed = np.empty((*shape[:-1], row_bytes), _BYTE)
    if recoder.run(_bytes(rows), packed.ravel()):
        kind = "numbers" if scalar.is_float else "whole numbers"
        raise PolicyError(
            f"pack got {_first_lost(recoder, rows.ravel(), packed.ravel())}, but {scalar} holds "
            f"{kind} from {scalar.min} to {scalar.max}: round and clip the values first."
        )
    return packed


def unpack(
    packed: Any, scalar: Any, count: int, axis: int = -1, packing: str = "low_first"
) -> np.ndarray:
    """The first `count` scalars of each row along `axis` of an integer array.

    They come in the scalar's dtype if NumPy has it, and otherwise as a lane is read.
    """
    scalar, rows = as_scalar(scalar), np.asarray(packed)
    recoder, axis = _unpacker(scalar, str(packing)), _axis(rows, axis, "unpack")
    if rows.dtype.kind not in "iu":
        raise PolicyError(f"unpack got an array of {rows.dtype}, but takes integers: use a view.")
    count = count if type(count) is int and count >= 0 else whole_number("count", count, 0)
    shape, lanes = rows.shape, count + -count % recoder.group_lanes
    row_bytes, held_bytes = lanes * recoder.bits // 8, shape[axis] * rows.itemsize
    if row_bytes > held_bytes:
        raise PolicyError(
            f"unpack got count={count}, which takes {row_bytes} bytes of {scalar}, but a row "
            f"has {held_bytes}."
        )
    if axis != -1:
        group_bytes = max(recoder.group_lanes * recoder.bits // 8, rows.itemsize)
        groups = _grouped(rows, axis, group_bytes // rows.itemsize)
        groups = unpack(groups, scalar, group_bytes * 8 // recoder.bits, -1, packing)
        return _ungrouped(groups, axis, count)
    if rows.dtype is not _BYTE:
        rows = np.ascontiguousarray(rows, rows.dtype.type).view(_BYTE)
    lanes = lanes if rows.size > held_bytes else count  # one row's end is the array's
    values = np.empty((*shape[:-1], lanes), recoder.dtype)
    recoder.run(
        (rows if row_bytes == held_bytes else rows[..., :row_bytes]).ravel(), _bytes(values)
    )
    return values if lanes == count else values[..., :count].copy()
