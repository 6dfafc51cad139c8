"""Packing and vector kernels on one CPU core, beside NumPy and the best plain `njit` loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Measurement
from numba import njit

import memspace as ms

SIZES = (1 << 12, 1 << 18, 1 << 24)  # values: call overhead, then cache, then memory sets the pace
ROUNDS = 31  # the fastest counts, and some last only 30 µs
GROUP = 128
CODE_BITS = 512
GOALS = {"NumPy": 2.0, "njit": 1.0}

load_nibbles, store_bytes = ms.Load(ms.int4, 128), ms.Store(ms.int8, 128)
load_weights, store_weights = ms.Load(ms.int4, 64), ms.Store(ms.float32, 64)
load_floats, store_halves = ms.Load(ms.float32, 32), ms.Store(ms.float16, 32)
load_halves, store_floats = ms.Load(ms.float16, 32), ms.Store(ms.float32, 32)
load_code = ms.Load(ms.bin1, CODE_BITS)


@njit
def unpack(packed: Any, out: Any) -> None:
    for step in range(len(out) // 256):
        for part in range(2):
            i = step * 256 + part * 128
            store_bytes(out, i, load_nibbles(packed, i).astype(ms.int8))


@njit
def dequantise(packed: Any, scales: Any, out: Any) -> None:
    for group in range(len(scales)):
        scale = scales[group]
        for part in range(GROUP // 64):
            i = group * GROUP + part * 64
            store_weights(out, i, load_weights(packed, i).astype(ms.float32) * scale)


@njit
def to_float16(values: Any, out: Any) -> None:
    for i in range(0, len(values), 32):
        store_halves(out, i, load_floats(values, i).astype(ms.float16))


@njit
def from_float16(halves: Any, out: Any) -> None:
    for i in range(0, len(halves), 32):
        store_floats(out, i, load_halves(halves, i).astype(ms.float32))


@njit
def hamming(codes: Any, query: Any, out: Any) -> None:
    wanted = load_code(query, 0)
    for row in range(len(codes)):
        out[row] = (load_code(codes, (row, 0)) ^ wanted).popcount()


@njit
def plain_unpack_into(packed: Any, out: Any) -> None:
    for i in range(len(packed)):
        out[2 * i] = np.int8(packed[i] << 4) >> 4
        out[2 * i + 1] = np.int8(packed[i]) >> 4


@njit
def plain_unpack(packed: Any) -> Any:
    out = np.empty(2 * len(packed), np.int8)
    plain_unpack_into(packed, out)
    return out


@njit
def plain_pack(values: Any) -> Any:
    out, spilled = np.empty(len(values) // 2, np.uint8), np.uint8(0)
    for i in range(len(out)):
        low, high = values[2 * i], values[2 * i + 1]
        spilled = np.uint8(spilled | np.uint8(low + 8) | np.uint8(high + 8))
        out[i] = low & 15 | high << 4
    if spilled > 15:
        raise ValueError("out of range")
    return out


@njit
def plain_pack_columns(values: Any) -> Any:
    out, spilled = np.empty((len(values) // 2, values.shape[1]), np.uint8), np.uint8(0)
    for row in range(len(out)):
        for i in range(out.shape[1]):
            low, high = values[2 * row, i], values[2 * row + 1, i]
            spilled = np.uint8(spilled | np.uint8(low + 8) | np.uint8(high + 8))
            out[row, i] = low & 15 | high << 4
    if spilled > 15:
        raise ValueError("out of range")
    return out


@njit
def plain_unpack_columns(packed: Any) -> Any:
    out = np.empty((2 * len(packed), packed.shape[1]), np.int8)
    for row in range(len(packed)):
        for i in range(packed.shape[1]):
            out[2 * row, i] = np.int8(packed[row, i] << 4) >> 4
            out[2 * row + 1, i] = np.int8(packed[row, i]) >> 4
    return out


@njit
def plain_dequantise(packed: Any, scales: Any, out: Any) -> None:
    for group in range(len(scales)):
        scale = scales[group]
        for k in range(GROUP // 2):
            i = group * (GROUP // 2) + k
            out[2 * i] = np.float32(np.int8(np.int8(packed[i] << 4) >> 4)) * scale
            out[2 * i + 1] = np.float32(np.int8(np.int8(packed[i]) >> 4)) * scale


@njit
def plain_to_float16(values: Any, out: Any) -> None:
    """Numba has no float16. These have no branches, so that LLVM vectorises them."""
    words = values.view(np.uint32)
    for i in range(len(words)):
        size = np.uint32(words[i] & 0x7FFFFFFF)
        normal = np.uint32(size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13
        tiny = np.float32(abs(values[i]) + np.float32(0.5)).view(np.uint32) - 0x3F000000
        code = np.uint32(tiny) if size < 0x38800000 else np.uint32(min(normal, 0x7C00))
        out[i] = (np.uint32(0x7E00) if size > 0x7F800000 else code) | words[i] >> 16 & 0x8000


@njit
def plain_from_float16(halves: Any, out: Any) -> None:
    words = out.view(np.uint32)
    for i in range(len(halves)):
        shifted = np.uint32((halves[i] & 0x7FFF) << 13)
        normal = np.uint32(shifted + (0x70000000 if shifted >= 0x0F800000 else 0x38000000))
        tiny = np.float32(np.uint32(shifted + 0x38800000).view(np.float32) - np.float32(2.0**-14))
        size = tiny.view(np.uint32) if shifted < 0x00800000 else normal
        words[i] = size | np.uint32((halves[i] & 0x8000) << 16)


@njit
def plain_hamming(codes: Any, query: Any, out: Any) -> None:
    """LLVM recognises this way of counting bits, and uses its instruction."""
    for row in range(len(codes)):
        total = np.uint64(0)
        for k in range(CODE_BITS // 64):
            x = codes[row, k] ^ query[k]
            x -= x >> np.uint64(1) & np.uint64(0x5555555555555555)
            pairs = np.uint64(0x3333333333333333)
            x = (x & pairs) + (x >> np.uint64(2) & pairs)
            x = x + (x >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
            total += x * np.uint64(0x0101010101010101) >> np.uint64(56)
        out[row] = total


def numpy_unpack_into(packed: np.ndarray, out: np.ndarray) -> None:
    signed = packed.view(np.int8)
    out[::2], out[1::2] = signed * np.int8(16) >> 4, signed >> 4


def numpy_unpack(packed: np.ndarray) -> np.ndarray:
    out = np.empty(2 * len(packed), np.int8)
    numpy_unpack_into(packed, out)
    return out


def numpy_pack(values: np.ndarray) -> np.ndarray:
    if values.min() < -8 or values.max() > 7:
        raise ValueError("out of range")
    pairs = values.view(np.uint16) & 0x0F0F
    return (pairs | pairs >> 4).astype(np.uint8)


def numpy_pack_columns(values: np.ndarray) -> np.ndarray:
    if values.min() < -8 or values.max() > 7:
        raise ValueError("out of range")
    return values[::2] & 15 | values[1::2] * np.int8(16)


def numpy_unpack_columns(packed: np.ndarray) -> np.ndarray:
    out = np.empty((2 * len(packed), packed.shape[1]), np.int8)
    numpy_unpack_into(packed, out)
    return out


def numpy_dequantise(packed: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    np.multiply(numpy_unpack(packed).reshape(-1, GROUP), scales[:, None], out.reshape(-1, GROUP))


def numpy_hamming(codes: np.ndarray, query: np.ndarray, out: np.ndarray) -> None:
    np.einsum("ij->i", np.bitwise_count(codes ^ query), dtype=np.int32, out=out)


def _compare(
    work: str, size: int, ways: list[Callable[..., Any]], args: tuple[Any, ...], *own_args: Any
) -> Measurement:
    """Ours, NumPy's and the loop's, in turns. Each returns its result or fills the last array.

    Ours also takes `own_args`: a wrapper that passed them would be timed with it.
    """
    ways_with_args = list(zip(ways, [args + own_args, args, args], strict=True))
    results = []
    for way, given in ways_with_args:
        if len(args) > 1:
            args[-1][:] = 0
        returned = way(*given)
        results.append((args[-1] if returned is None else returned).tobytes())
    assert len(set(results)) == 1, f"{work}: the results differ"
    calls, best = range(max((1 << 22) // size, 1)), [np.inf] * len(ways)
    for _ in range(ROUNDS):
        for k, (way, given) in enumerate(ways_with_args):
            start = time.process_time()
            for _ in calls:
                way(*given)
            best[k] = min(best[k], time.process_time() - start)
    ours, *peers = (size * len(calls) / seconds / 1e9 for seconds in best)
    named = dict(zip(GOALS, peers, strict=True))
    return Measurement(f"{work}, 2^{size.bit_length() - 1} values", "G/s", ours, named, GOALS)


def _aligned(values: np.ndarray) -> np.ndarray:
    array = ms.aligned_empty(values.shape, values.dtype)
    array[...] = values
    return array


def _measurements_of(size: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    values = _aligned(rng.integers(-8, 8, size, np.int8))
    packed, floats = _aligned(numpy_pack(values)), _aligned(rng.standard_normal(size, np.float32))
    halves, out = _aligned(floats.astype(np.float16).view(np.uint16)), _aligned(floats)
    codes = _aligned(rng.integers(0, 1 << 64, (size // 64, CODE_BITS // 64), np.uint64))
    side = math.isqrt(size)
    rows: dict[str, tuple[Any, ...]] = {
        "ms.pack to int4": ([ms.pack, numpy_pack, plain_pack], (values,), ms.int4),
        "ms.unpack from int4": ([ms.unpack, numpy_unpack, plain_unpack], (packed,), ms.int4, size),
        "ms.pack to int4, axis 0": (
            [ms.pack, numpy_pack_columns, plain_pack_columns],
            (values.reshape(-1, side),),
            *(ms.int4, 0),
        ),
        "ms.unpack from int4, axis 0": (
            [ms.unpack, numpy_unpack_columns, plain_unpack_columns],
            (packed.reshape(-1, side),),
            *(ms.int4, side, 0),
        ),
        "int4 to int8": (
            [unpack, numpy_unpack_into, plain_unpack_into],
            (packed, _aligned(values)),
        ),
        "int4 to float32, in groups": (
            [dequantise, numpy_dequantise, plain_dequantise],
            (packed, floats[: size // GROUP], out),
        ),
        "float32 to float16": (
            [to_float16, lambda x, y: np.copyto(y.view(np.float16), x), plain_to_float16],
            (floats, _aligned(halves)),
        ),
        "float16 to float32": (
            [from_float16, lambda x, y: np.copyto(y, x.view(np.float16)), plain_from_float16],
            (halves, out),
        ),
        "Hamming distance of bytes, 64 to a code": (
            [hamming, numpy_hamming, plain_hamming],
            (codes, codes[1], np.empty(len(codes), np.int32)),
        ),
    }
    for work, row in rows.items():
        yield _compare(work, size, *row)


def measurements() -> Iterator[Measurement]:
    for size in SIZES:
        yield from _measurements_of(size)
