"""`pack` and `unpack`: from NumPy arrays of any shape to the loops that recode them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import njit, types
from numpy import asarray, empty  # looking them up in the module shows in a small call

from .errors import PolicyError
from .host_recoding import Recode
from .packings import find_packing
from .scalars import SCALARS, Scalar, as_scalar, uint8
from .static import whole_number

# A loop is compiled once interpreting it has cost about what compiling will.
_COMPILE_AFTER_LANES = 1 << 20
_LANES_PER_CALL = 1 << 12  # the interpreter's fixed cost
_PLANS_KEPT = 256
_SLAB_COLUMNS = 32
_BYTE = np.dtype(np.uint8)


class _Recoder:
    """One loop, interpreted until it is worth compiling."""

    def __init__(self, recode: Recode) -> None:
        self.recode = recode
        self.group_lanes, self.group_bytes = recode.group_lanes, recode.group_bytes
        self.interpreted_lanes = 0
        self.compiled: Any = None
        self.run: Callable[[np.ndarray, np.ndarray], bool] = self._interpret

    def _interpret(self, values: np.ndarray, packed: np.ndarray) -> bool:
        recode = self.recode
        self.interpreted_lanes += values.size + _LANES_PER_CALL
        if self.interpreted_lanes < _COMPILE_AFTER_LANES:
            return recode(values, packed)
        items = (getattr(types, f"uint{array.itemsize * 8}") for array in (values, packed))
        arrays = tuple(types.Array(item, values.ndim, "A") for item in items)
        # The loop keeps no array, so it need count no references.
        self.compiled = njit(arrays, _nrt=False)(lambda x, y: recode(x, y))
        # The axes and the items' sizes never change, and no more matters: skip the dispatch.
        self.run = self.compiled.get_overload(arrays)
        return self.run(values, packed)

    def row_bytes(self, count: int) -> int:
        return -(-count // self.group_lanes) * self.group_bytes


# A call's loop, its result's shape and dtype, and the dtype that its input must be cast to, if any.
_Plan = tuple[_Recoder, tuple[int, ...], np.dtype, np.dtype | None]


@cache
def _recoder(recode: Recode, ndim: int, packed_itemsize: int) -> _Recoder:
    """Compiled code serves one number of axes and one size of item."""
    return _Recoder(recode)


@cache
def _packer(
    dtype: np.dtype, ndim: int, scalar: Any, axis: int, packing: Any
) -> tuple[_Recoder, np.dtype | None]:
    scalar, plain = as_scalar(scalar), uint8 if dtype == np.bool_ else SCALARS.get(dtype.name)
    if plain is None:
        raise PolicyError(
            f"pack got an array of {dtype}, but takes integers or floats of a scalar type that "
            "memspace has: use astype."
        )
    cast_to = _native(dtype)
    if plain.bits < 8:  # ml_dtypes keeps one in each byte
        plain, cast_to = plain.lane, plain.lane.dtype
    order, axis = find_packing(str(packing), scalar), _axis(ndim, axis, "pack")
    return _recoder(Recode(plain, scalar, order, axis, is_packing=True), ndim, 1), cast_to


@cache
def _unpacker(dtype: np.dtype, ndim: int, scalar: Any, axis: int, packing: Any) -> _Recoder:
    scalar = as_scalar(scalar)
    order, axis = find_packing(str(packing), scalar), _axis(ndim, axis, "unpack")
    if dtype.kind not in "iu":
        raise PolicyError(f"unpack got an array of {dtype}, but takes integers: use a view.")
    plain = scalar if scalar.dtype.name == scalar.name else scalar.lane
    return _recoder(Recode(plain, scalar, order, axis, is_packing=False), ndim, dtype.itemsize)


@lru_cache(_PLANS_KEPT)
def _plan_packing(
    dtype: np.dtype, shape: tuple[int, ...], scalar: Any, axis: int, packing: Any
) -> _Plan:
    recoder, cast_to = _packer(dtype, len(shape), scalar, axis, packing)
    return recoder, _resized(shape, axis, recoder.row_bytes(shape[axis])), _BYTE, cast_to


@lru_cache(_PLANS_KEPT)
def _plan_unpacking(
    dtype: np.dtype, shape: tuple[int, ...], scalar: Any, count: int, axis: int, packing: Any
) -> _Plan:
    recoder = _unpacker(dtype, len(shape), scalar, axis, packing)
    count = whole_number("count", count, 0)
    row_bytes, held_bytes = recoder.row_bytes(count), shape[axis] * dtype.itemsize
    if row_bytes > held_bytes:
        raise PolicyError(
            f"unpack got count={count}, which takes {row_bytes} bytes of {recoder.recode.scalar}, "
            f"but a row has {held_bytes}."
        )
    return recoder, _resized(shape, axis, count), recoder.recode.plain.dtype, _native(dtype)


def _resized(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    extents = list(shape)
    extents[axis] = extent
    return tuple(extents)


def _native(dtype: np.dtype) -> np.dtype | None:
    return None if dtype.isnative else np.dtype(dtype.type)


def _axis(ndim: int, axis: Any, function: str) -> int:
    if ndim == 0:
        raise PolicyError(
            f"{function} got a single value, but needs an array with an axis. For bytes, use "
            "np.frombuffer."
        )
    return whole_number("axis", axis, -ndim, ndim - 1) % ndim


def _in_c_order(array: np.ndarray) -> np.ndarray:
    """A copy. NumPy's own transposes a whole row at a time, which leaves the cache."""
    if min(math.prod(array.shape[:-1]), abs(array.strides[-1])) < 2 * _SLAB_COLUMNS:
        return array.copy()
    copy = empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _SLAB_COLUMNS):
        copy[..., start : start + _SLAB_COLUMNS] = array[..., start : start + _SLAB_COLUMNS]
    return copy


def _first_lost(values: np.ndarray, scalar: Scalar) -> Any:
    recoder, _ = _packer(values.dtype, 1, scalar, -1, "low_first")
    room = empty(recoder.row_bytes(len(values)), _BYTE)
    while half := len(values) // 2:
        values = values[:half] if recoder.run(values[:half], room) else values[half:]
    return values[0]


def _pack_again(rows: np.ndarray, recoder: _Recoder, packed: np.ndarray) -> np.ndarray:
    """After a failure: the rows were strided, or else a value was lost."""
    recode = recoder.recode
    if rows.flags.f_contiguous and not rows.flags.c_contiguous:  # fewer bytes to transpose
        flipped = _recoder(replace(recode, axis=rows.ndim - 1 - recode.axis), rows.ndim, 1)
        if not flipped.run(rows.T, transposed := packed.reshape(packed.shape[::-1])):
            return _in_c_order(transposed.T)
    elif not recoder.run(_in_c_order(rows), packed):
        return packed
    scalar = recode.scalar
    kind = "numbers" if scalar.is_float else "whole numbers"
    raise PolicyError(
        f"pack got {_first_lost(rows.ravel(), scalar)}, but {scalar} holds {kind} from "
        f"{scalar.min} to {scalar.max}: round and clip the values first."
    )


def _refuse_misread(given: Any, array: np.ndarray, function: str, scalar: Scalar) -> None:
    """What NumPy loses in making an array of something else."""
    is_list = isinstance(given, list | tuple)
    if np.ma.is_masked(given):
        raise PolicyError(f"{function} got masked values: choose what they hold with filled().")
    if function == "unpack" and is_list and array.dtype == np.int_:
        raise PolicyError("unpack got a list, whose items have no width: make it a uint8 array.")
    # NumPy makes float64 of such a list as `[2**63 + 1, 1]`.
    may_be_rounded = is_list and array.dtype == np.float64 and not scalar.is_float
    if may_be_rounded and (np.array(given, object) != array)[~np.isnan(array)].any():
        raise PolicyError(f"pack got a list that NumPy rounds to floats: make it a {scalar} array.")


def pack(values: Any, scalar: Any, axis: int = -1, packing: str = "low_first") -> np.ndarray:
    """The values as the uint8 array that holds them as `scalar`, packed along `axis`.

    Each row is padded with zero bits to a whole byte, or for "awq" to a whole word.
    """
    rows = asarray(values)
    if type(axis) is not int:  # a cache would take 1.0 for 1
        axis = _axis(rows.ndim, axis, "pack")
    try:
        plan = _plan_packing(rows.dtype, rows.shape, scalar, axis, packing)
    except TypeError:  # an argument that cannot be hashed
        plan = _plan_packing(rows.dtype, rows.shape, as_scalar(scalar), axis, str(packing))
    recoder, shape, dtype, cast_to = plan
    if rows is not values:
        _refuse_misread(values, rows, "pack", recoder.recode.scalar)
    if cast_to is not None:
        rows = rows.astype(cast_to)
    run, packed = recoder.run, empty(shape, dtype)
    return _pack_again(rows, recoder, packed) if run(rows, packed) else packed


def unpack(
    packed: Any, scalar: Any, count: int, axis: int = -1, packing: str = "low_first"
) -> np.ndarray:
    """The first `count` scalars of each row along `axis` of an integer array.

    They come in the scalar's dtype if NumPy has it, and otherwise as a lane is read.
    """
    rows = asarray(packed)
    if type(axis) is not int or type(count) is not int:
        axis, count = _axis(rows.ndim, axis, "unpack"), whole_number("count", count, 0)
    try:
        plan = _plan_unpacking(rows.dtype, rows.shape, scalar, count, axis, packing)
    except TypeError:
        plan = _plan_unpacking(rows.dtype, rows.shape, as_scalar(scalar), count, axis, str(packing))
    recoder, shape, dtype, cast_to = plan
    if rows is not packed:
        _refuse_misread(packed, rows, "unpack", recoder.recode.scalar)
    if cast_to is not None:
        rows = rows.astype(cast_to)
    run, values = recoder.run, empty(shape, dtype)
    if run(values, rows):  # the rows were strided
        recoder.run(values, _in_c_order(rows))
    return values
