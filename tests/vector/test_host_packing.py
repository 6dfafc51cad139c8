"""`pack`, `unpack` and `aligned_empty`."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from reference import SCALARS, array_of

import memspace as ms
from memspace.vector import host_packing

from . import arithmetic_reference as reference
from .expressions import assert_same_codes, random_codes

FORMATS = [(scalar, "low_first") for scalar in SCALARS]
FORMATS += [(ms.bin1, "high_first"), (ms.int4, "high_first"), (ms.uint4, "awq")]
FORMATS += [(ms.float4_e2m1fn, "high_first"), (ms.int4, "awq")]
SHAPES = [((1,), 0), ((512,), -1), ((3, 131), 1), ((17, 5), 0), ((2, 9, 3), -2)]
# Each side of every width of chunk, and enough chunks to be aligned.
LENGTHS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 255, 256, 257, 1027, 2112]
VIEWS = {
    "transposed": np.asfortranarray,
    "permuted": lambda x: np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2),
    "every other": lambda x: x.repeat(2, -1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "rows reversed": lambda x: x[:, ::-1].copy()[:, ::-1],
    "cut from larger": lambda x: np.pad(x, 1, constant_values=99)[1:-1, 1:-1, 1:-1],
}


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setattr(host_packing, "_COMPILE_AFTER_LANES", math.inf)
    for cached in vars(host_packing).values():
        if hasattr(cached, "cache_clear"):
            cached.cache_clear()


@pytest.fixture(params=["interpreted", "compiled"])
def either_way(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(host_packing, "_COMPILE_AFTER_LANES", 0)


def stored_as(codes, scalar, axis, packing="low_first", dtype=np.uint8):
    """Rows are padded to whole groups and whole items."""
    group = max(8 if packing == "awq" else 1, np.dtype(dtype).itemsize * 8 // scalar.bits)
    rows = np.moveaxis(codes, axis, -1)
    rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % group)])
    return np.ascontiguousarray(np.moveaxis(array_of(rows, scalar.bits, dtype, packing), -1, axis))


def check_round_trip(scalar, packing, shapes=SHAPES):
    for shape, axis in shapes:
        codes = random_codes(shape, scalar)
        values, stored = reference.decode(codes, scalar), stored_as(codes, scalar, axis, packing)

        unpacked = ms.unpack(stored, scalar, shape[axis], axis, packing)
        assert unpacked.dtype == (np.float16 if scalar is ms.float16 else values.dtype)
        assert unpacked.shape == shape and unpacked.flags.c_contiguous
        assert_same_codes(reference.encode(unpacked, scalar), codes, scalar, shape)

        packed = ms.pack(values, scalar, axis, packing)
        assert packed.dtype == np.uint8 and packed.flags.c_contiguous
        assert packed.shape == stored.shape
        if np.isnan(values).any():
            np.testing.assert_array_equal(ms.unpack(packed, scalar, shape[axis], axis), unpacked)
        else:
            np.testing.assert_array_equal(packed, stored)


@pytest.mark.parametrize("scalar, packing", FORMATS, ids=str)
def test_every_format(scalar, packing):
    check_round_trip(scalar, packing)


@pytest.mark.parametrize(
    "scalar, packing", [*FORMATS[:2], *FORMATS[-5:-1], (ms.float8_e5m2, "low_first")], ids=str
)
def test_compiled(scalar, packing, monkeypatch):
    monkeypatch.setattr(host_packing, "_COMPILE_AFTER_LANES", 0)
    check_round_trip(scalar, packing)


@pytest.mark.parametrize(
    "scalar, packing",
    [(ms.int4, "low_first"), (ms.bin1, "high_first"), (ms.uint4, "awq"), (ms.float16, "low_first")],
    ids=str,
)
def test_rows_and_columns_of_every_length(either_way, scalar, packing):
    shapes = [((rows, n), axis) for n in LENGTHS for rows, axis in ((3, -1), (11, 0))]
    check_round_trip(scalar, packing, shapes)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_arrays_that_are_not_contiguous(either_way, axis):
    for shape in ((3, 70, 67), (4, 6, 8), (5, 3, 1), (1, 1, 5)):
        values = random_codes(shape, ms.uint4)
        stored = stored_as(values, ms.uint4, axis)
        for name, view in VIEWS.items():
            packed = ms.pack(view(values), ms.uint4, axis)
            unpacked = ms.unpack(view(stored), ms.uint4, shape[axis], axis)
            assert packed.flags.c_contiguous and unpacked.flags.c_contiguous
            np.testing.assert_array_equal(packed, stored, name)
            np.testing.assert_array_equal(unpacked, values, name)


def test_broadcast_arrays_and_many_axes(either_way):
    for shape in ((4, 6), (2, *[1] * 37, 3, 6)):
        values = np.broadcast_to(np.arange(6), shape)
        assert ms.pack(values, ms.uint4).tobytes().hex() == "103254" * (values.size // 6)


@pytest.mark.parametrize("dtype", ["u2", "i4", "u8"])
@pytest.mark.parametrize("scalar, packing", [(ms.int4, "awq"), (ms.bin1, "low_first")], ids=str)
def test_unpacking_part_of_wider_items(either_way, scalar, packing, dtype):
    codes = random_codes((83, 75), scalar)
    for axis, count in ((0, 83), (0, 9), (1, 75), (1, 64)):
        unpacked = ms.unpack(
            stored_as(codes, scalar, axis, packing, dtype), scalar, count, axis, packing
        )
        np.testing.assert_array_equal(
            unpacked, reference.decode(codes, scalar).take(range(count), axis)
        )


@pytest.mark.parametrize("size, calls", [(1 << 22, 1), (8, 1000)])
def test_one_large_call_or_many_small_ones_compile(size, calls, monkeypatch):
    monkeypatch.undo()
    ms.pack([1], ms.uint4)
    values = np.arange(size, dtype=np.uint8) % 16
    for _ in range(calls):
        packed = ms.pack(values, ms.uint4)
    assert (packed == values[::2] | values[1::2] << 4).all()
    for dtype, is_compiled in ((values.dtype, True), (np.dtype(np.int64), False)):
        recoder, _ = host_packing._packer(dtype, 1, ms.uint4, -1, "low_first")
        assert (recoder.compiled is not None) == is_compiled


def test_known_bytes():
    codes = range(1, 9)
    assert ms.pack(codes, ms.uint4).tobytes().hex() == "21436587"
    assert ms.pack(codes, "uint4", packing="high_first").tobytes().hex() == "12345678"
    assert ms.pack(codes, ms.uint4, packing="awq").view("<u4") == 0x86427531
    assert ms.pack([1, -2, 3], ms.int4).tobytes().hex() == "e103"
    assert ms.pack([-1] * 17, ms.int4).tobytes().hex() == "ff" * 8 + "0f"
    assert ms.unpack(np.uint8([0xF8]), ms.int4, 2).tolist() == [-8, -1]


def test_bits_are_numpys():
    bits = random_codes((5, 12), ms.bin1).astype(bool)
    assert (ms.pack(bits, ms.bin1, packing="high_first") == np.packbits(bits, -1)).all()
    assert (ms.pack(bits, ms.bin1, 0) == np.packbits(bits, 0, bitorder="little")).all()


@pytest.mark.parametrize(
    "dtype", ["i1", ">i2", "i8", "f2", ">f4", "f8", "int4", "bfloat16", "float4_e2m1fn"]
)
def test_any_dtype_of_whole_numbers(either_way, dtype):
    values = np.array([-6, 9, 4, 9, 0, 9, -1, 9, 3]).clip(max=6).astype(dtype)
    values.flags.writeable = False
    assert ms.pack(values[::2], ms.int4).tobytes().hex() == "4af003"


def test_floats_are_rounded_to_floats():
    values = np.array([0.1, -1 - 2**-8 - 2**-40, np.inf, 3])
    packed = ms.pack(values, ms.bfloat16).view(np.uint16)
    assert packed.tolist() == [0x3DCD, 0xBF81, 0x7F80, 0x4040]


@pytest.mark.parametrize("dtype", ["<i4", ">i4", ">u4"])
def test_unpacking_words_along_either_axis(dtype):
    words = np.array([[0x76543210, 0x01234567]], dtype)
    assert ms.unpack(words, ms.uint4, 10).tolist() == [[*range(8), 7, 6]]
    assert ms.unpack(words, ms.uint4, 7, axis=0).tolist() == [[k, 7 - k] for k in range(7)]


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0)])
def test_empty_input(either_way, shape):
    for axis in (0, -1):
        packed = ms.pack(np.zeros(shape, np.int8), ms.int4, axis)
        assert packed.shape[axis] == -(-shape[axis] // 2)
        assert ms.unpack(packed, ms.int4, shape[axis], axis).shape == shape


def test_results_never_share_memory_with_the_input():
    values = np.arange(8, dtype=np.uint8)
    for result in (ms.pack(values, ms.uint8), ms.unpack(values, ms.uint8, 8)):
        assert not np.shares_memory(result, values)


@pytest.mark.parametrize("place", [0, 70, 255, 511, 600])
def test_a_value_out_of_range_is_found_anywhere(either_way, place):
    values = np.zeros(601, np.int8)
    values[place] = 8
    with pytest.raises(ms.PolicyError, match="pack got 8, but int4 holds whole numbers from -8"):
        ms.pack(values, ms.int4)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", "CF")
def test_the_first_value_out_of_range_is_named(either_way, axis, order):
    for shape in ((3, 3), (5, 19), (3, 601)):
        for place in ((0, -1), (1, 0), (-1, 1), (-1, -1)):
            values = np.zeros(shape, np.int16, order)
            values[-1, -1], values[place] = 256, -9
            with pytest.raises(ms.PolicyError, match="pack got -9, but int4"):
                ms.pack(values, ms.int4, axis)


def test_an_earlier_call_does_not_excuse_a_float():
    packed = ms.pack([1, 2], ms.int4, 0)
    ms.unpack(packed, ms.int4, 2)
    with pytest.raises(ms.PolicyError, match=r"axis is 0\.0"):
        ms.pack([1, 2], ms.int4, 0.0)
    with pytest.raises(ms.PolicyError, match=r"count is 2\.0"):
        ms.unpack(packed, ms.int4, 2.0)


@pytest.mark.parametrize(
    "value, scalar",
    [
        (-9, ms.int4),
        (2**32, ms.uint4),
        (np.uint64(2**64 - 1), ms.int4),
        (np.int8(-1), ms.uint64),
        (2, ms.bin1),
        (0.5, ms.int4),
        (np.nan, ms.int32),
        (2.0**63, ms.int64),
        (449, ms.float8_e4m3fn),
        (np.inf, ms.float8_e4m3fn),
        (np.nan, ms.float4_e2m1fn),
        (1e39, ms.float32),
        (ml_dtypes.bfloat16(1e5), ms.float16),
    ],
    ids=str,
)
def test_values_that_would_be_lost(value, scalar):
    with pytest.raises(ms.PolicyError, match=re.escape(f"pack got {value}, but {scalar} holds")):
        ms.pack(np.array([value]), scalar)


@pytest.mark.parametrize(
    "call, sentence",
    [
        (lambda: ms.unpack([0xE1, 3], ms.int4, 3), "whose items have no width"),
        (lambda: ms.pack(np.ma.array([1, 5], mask=[0, 1]), ms.int4), "got masked values"),
        (lambda: ms.pack(3, ms.int4), "pack got a single value"),
        (lambda: ms.pack(["a"], ms.int4), "but takes integers or floats"),
        (lambda: ms.pack([2**63 + 1, 1], ms.uint64), "a list that NumPy rounds to floats"),
        (lambda: ms.pack([1j], ms.int4), "pack got an array of complex128"),
        (lambda: ms.pack([1], ms.int4, axis=1), "axis is 1"),
        (lambda: ms.pack([1], ms.int4, axis=-1.0), "axis is -1.0"),
        (lambda: ms.pack([1], ["int4"]), "is not a scalar type"),
        (lambda: ms.pack([1], ms.int4, packing=["awq"]), "packing is \"['awq']\""),
        (lambda: ms.pack([1], ms.bin1, packing="awq"), "orders scalars of 4 bits, but bin1 has 1"),
        (lambda: ms.unpack([1.0], ms.int4, 2), "unpack got an array of float64"),
        (lambda: ms.unpack(np.uint8([1]), ms.int4, 3), "takes 2 bytes of int4, but a row has 1"),
        (lambda: ms.unpack(np.uint8([1]), ms.int4, 1, packing="awq"), "takes 4 bytes of int4"),
        (lambda: ms.unpack([1], ms.int4, -1), "count is -1"),
        (lambda: ms.unpack([1], ms.int4, 2.0), "count is 2.0"),
        (lambda: ms.aligned_empty(4, np.uint8, align=48), "must be a power of two"),
        (lambda: ms.aligned_empty((4, -1), np.uint8), "An extent is -1"),
    ],
)
def test_bad_input(call, sentence):
    with pytest.raises(ms.PolicyError, match=re.escape(sentence)):
        call()


@pytest.mark.parametrize(
    "shape, dtype, held_shape, held_dtype",
    [
        (5, np.float32, (5,), "float32"),
        ((), "float64", (), "float64"),
        ((2, 0), np.dtype("complex64"), (2, 0), "complex64"),
        ([3, 7], ms.float16, (3, 7), "float16"),
        ((3, 7), ms.bfloat16, (3, 7), "uint16"),
        ((3, 7), ml_dtypes.bfloat16, (3, 7), "bfloat16"),
        ((3, 17), ms.int4, (3, 9), "uint8"),
        (12, "bin1", (2,), "uint8"),
    ],
)
def test_aligned_empty(shape, dtype, held_shape, held_dtype):
    for align in (128, 4096):
        array = ms.aligned_empty(shape, dtype, align)
        assert (array.shape, array.dtype.name) == (held_shape, held_dtype)
        assert array.flags.c_contiguous and array.flags.writeable
        assert array.ctypes.data % align == 0 or not array.size


def test_threads_pack_long_and_short_arrays_at_once():
    def round_trip(seed):
        values = np.random.default_rng(seed).integers(-8, 8, 1 << 14 + seed % 8, np.int8)
        packed = ms.pack(values, ms.int4)
        assert (packed.view(np.int8) == values[::2] & 15 | values[1::2] << 4).all()
        assert (ms.unpack(packed, ms.int4, len(values)) == values).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trip, range(32)))
