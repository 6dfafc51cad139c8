"""Loads and stores, each apart from the other, against NumPy on every target."""

import numpy as np
import pytest
from numba import cuda
from reference import SCALARS, array_of, codes_of, holder, random_array
from targets import Guarded, aligned

import memspace as ms

# Each scalar at 16 bytes, then each size and packing on a few scalars: (scalar, size, packing).
CASES = [
    *((scalar, 128 // scalar.bits, "low_first") for scalar in SCALARS),
    *((ms.uint8, size, "low_first") for size in (1, 2, 3, 4, 8, 12, 48)),
    *((ms.float16, size, "low_first") for size in (1, 3, 16)),
    *((ms.int4, size, "low_first") for size in (2, 6, 8)),
    (ms.float64, 1, "low_first"),
    (ms.float32, 64, "low_first"),
    (ms.bin1, 8, "low_first"),
    (ms.bin1, 32, "high_first"),
    (ms.uint4, 16, "high_first"),
    (ms.uint4, 8, "awq"),
    (ms.uint4, 32, "awq"),
]
SINGLE_SCALARS = [(ms.bin1, 1, "low_first"), (ms.int4, 1, "high_first"), (ms.uint4, 1, "awq")]


def cases(rows):
    ids = [f"{scalar}x{size}-{packing}" for scalar, size, packing in rows]
    return pytest.mark.parametrize("scalar, size, packing", rows, ids=ids)


def item_type(scalar, packing):
    return np.dtype(np.int32) if packing == "awq" else holder(scalar)


def code_type(scalar):
    return np.dtype(f"uint{max(scalar.bits, 8)}")


def as_codes(scalar):
    """The unsigned scalar whose lanes are this one's bits."""
    return {1: ms.bin1, 4: ms.uint4}.get(scalar.bits) or getattr(ms, f"uint{scalar.bits}")


def views(scalar, size, packing):
    """Guarded rows of an odd length: aligned, offset, strided and reversed."""
    dtype = item_type(scalar, packing)
    items = -(-size * scalar.bits // (8 * dtype.itemsize)) * 3 + 5
    for offset_items, step in ((0, 1), (1, 1), (3, 1), (0, 2), (0, -1)):
        values = random_array(items * abs(step), dtype, seed=offset_items)
        guarded = Guarded(values, offset_items * dtype.itemsize)
        yield guarded, guarded.array[::step]


def calls(length, size, multiple):
    """(index, end) pairs around each edge of a row, and some far from it."""
    near = [*range(-size - 1, 2 * size + 2), *range(length - size - 2, length + 2)]
    rng = np.random.default_rng(size)
    indices = [0, size, *rng.choice(near, 24), 2**62, -(2**63)]
    ends = [length, length, *rng.choice([length, length + 9, -3, *range(length)], 26)]
    return np.array([(i - i % multiple, end) for i, end in zip(indices, ends, strict=True)])


@cases(CASES + SINGLE_SCALARS)
def test_load(target, scalar, size, packing):
    load, unsigned = ms.Load(scalar, size, packing=packing), as_codes(scalar)
    one = {"float16": 0x3C00, "bfloat16": 0x3F80, "float32": 0x3F800000, "float64": 0x3FF << 52}
    one |= {"float8_e4m3fn": 0x38, "float8_e5m2": 0x3C, "float4_e2m1fn": 2}

    def body(i, row, places, exact_count, out):
        if i < exact_count:
            vector = load(row, places[i, 0])
        else:
            vector = load.masked(row, places[i, 0], fill=1, end=places[i, 1])
        for k in range(size):
            out[i, k] = vector.view(unsigned)[k]

    for number, (_, row) in enumerate(views(scalar, size, packing)):
        codes = codes_of(row, scalar.bits, packing)
        places = calls(len(codes), size, 1)
        out = np.zeros((len(places), size), code_type(scalar))
        target.run(body, len(places), row, places, 2 if number == 0 else 0, out)
        for (index, end), got in zip(places.tolist(), out.tolist(), strict=True):
            lanes = range(index, index + size)
            stop = min(end, len(codes))
            fill = one.get(scalar.name, 1)
            assert got == [codes[k] if 0 <= k < stop else fill for k in lanes], (number, index, end)


@cases(CASES)
def test_store(target, scalar, size, packing):
    store, unsigned = ms.Store(scalar, size, packing=packing), as_codes(scalar)
    blank = ms.Vector(unsigned, size)

    def body(i, rows, places, exact_count, values):
        vector = blank.fill(0)
        for k in range(size):
            vector = vector.replace(k, values[i, k])
        if i < exact_count:
            store(rows, (i, places[i, 0]), vector.view(scalar))
        else:
            store.masked(rows, (i, places[i, 0]), vector.view(scalar), end=places[i, 1])

    dtype, group = item_type(scalar, packing), 8 if packing == "awq" else max(8 // scalar.bits, 1)
    items = -(-size * scalar.bits // (8 * dtype.itemsize)) * 3 + 5
    length = items * dtype.itemsize * 8 // scalar.bits
    places = calls(length, size, group)
    values = random_array((len(places), size), code_type(scalar), 1) >> max(8 - scalar.bits, 0)
    for pitch, first, step in ((-(-items // 16) * 16, 0, 1), (items + 2, 1, 1), (2 * items, 0, 2)):
        guarded = Guarded(random_array((len(places), pitch), dtype))
        expected = guarded.array.copy()
        columns = np.s_[:, first : first + items * step : step]
        codes = codes_of(expected[columns], scalar.bits, packing)
        for i, (index, end) in enumerate(places.tolist()):
            for k in range(size):
                if 0 <= index + k < min(end, length):
                    codes[i, index + k] = values[i, k]
        expected[columns] = array_of(codes, scalar.bits, dtype, packing)
        exact_count = 2 if (first, step) == (0, 1) else 0
        target.run(body, len(places), guarded.array[columns], places, exact_count, values)
        assert guarded.array.tobytes() == expected.tobytes(), (pitch, first, step)
        guarded.assert_intact()


@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.int64])
def test_sub_byte_scalars_in_wider_strided_items(target, dtype):
    load, store = ms.Load(ms.int4, 4), ms.Store(ms.int4, 4)

    def body(i, source, out):
        store(out, (i % 3, i // 3 * 4), load.masked(source, (i % 3, i // 3 * 4 + 1)))

    source, out = random_array((5, 3), dtype).T, np.zeros((5, 3), dtype).T
    codes = codes_of(source, 4)
    target.run(body, codes.size // 4, source, out)
    assert (codes_of(out, 4) == np.pad(codes[:, 1:], ((0, 0), (0, 1)))).all()


def test_three_axes_and_where(target):
    load, store = ms.Load(ms.int32, 4), ms.Store(ms.int32, 4)

    def body(i, source, out):
        plane, row = i // 4 - 1, i % 4
        inside = 0 <= plane < 2 and row < 3
        vector = load.masked(source, (plane, row, np.int8(2)), fill=-7, where=inside)
        store.masked(out, (np.uint32(i), np.uint64(0)), vector, where=i % 5)

    source = aligned(np.arange(2 * 3 * 8, dtype=np.int32).reshape(2, 3, 8))[:, :, :5]
    out = aligned(np.zeros((16, 4), np.int32))
    target.run(body, 16, source, out)
    expected = np.pad(source[:, :, 2:], ((1, 1), (0, 1), (0, 1)), constant_values=-7).reshape(16, 4)
    expected[::5] = 0
    assert (out == expected).all()


def test_empty_arrays_and_huge_unsigned_indices(target):
    load, store = ms.Load(ms.uint8, 16), ms.Store(ms.uint8, 16)

    def body(i, empty, full, index, out):
        store.masked(empty, 0, load(full, 0))
        store(out, 0, load.masked(empty, 0, fill=3) + load.masked(full, index[0], fill=4))

    guarded, out = Guarded(np.ones(16, np.uint8)), aligned(np.zeros(16, np.uint8))
    full, index = aligned(np.full(16, 9, np.uint8)), np.array([2**64 - 1], np.uint64)
    target.run(body, 1, guarded.array[:0], full, index, out)
    assert (out == 7).all() and (guarded.array == 1).all()


@pytest.mark.parametrize("space", ["global", "generic"])
@pytest.mark.parametrize("hints", [("cg", "cs"), (("L1::no_allocate", "L2::128B"), "volatile")])
def test_cache_hints_change_no_value(target, space, hints):
    load = ms.Load(ms.int16, 8, space, cache=hints[0])
    store = ms.Store(ms.int16, 8, space, cache=hints[1])

    def body(i, source, out):
        store.masked(out, i * 8, load.masked(source, i * 8))

    source, out = aligned(random_array(61, np.int16), 2), Guarded(np.zeros(61, np.int16))
    target.run(body, 8, source, out.array)
    assert (out.array == source).all()
    out.assert_intact()


def test_overhang_aligns_a_loop(target):
    load = ms.Load(ms.int16, 8)

    def body(i, rows, out):
        out[i] = load.overhang(rows, (i, 2))

    rows, out = aligned(np.zeros((9, 11), np.int16)), np.zeros(9, np.int64)
    target.run(body, 9, rows, out)
    assert out.tolist() == [(i * 11 + 2) % 8 for i in range(9)]


def test_a_policy_as_an_argument(target):
    @target.device
    def head(policy, array, index):
        return policy.masked(array, index)[policy.access_size - 1]

    pairs, quads = ms.Load(ms.int32, 2), ms.Load(ms.int32, 4)

    def body(i, source, out):
        out[i] = head(pairs, source, i) * 100 + head(quads, source, i)

    out = np.zeros(3, np.int64)
    target.run(body, 3, np.arange(6, dtype=np.int32), out)
    assert out.tolist() == [103, 204, 305]


@pytest.mark.parametrize("scalar", [ms.bin1, ms.int4, ms.float16, ms.bfloat16, ms.float64], ids=str)
@pytest.mark.parametrize("space", ["shared", "generic"])
def test_through_shared_memory(cuda_target, scalar, space):
    load, store = ms.Load(scalar, space="global"), ms.Store(scalar, space="global")
    stage, fetch = ms.Store(scalar, space=space), ms.Load(scalar, space=space)
    size = load.access_size

    def reverse(source, out):
        thread, i = cuda.threadIdx.x, cuda.grid(1) * size
        first, second = ms.shared_array((8, size), scalar), ms.shared_array((8, size), scalar)
        stage(first, (thread, 0), load(source, i))
        stage.masked(second, (thread, 0), stage.access_type.fill(0))
        cuda.syncthreads()
        store(out, i, fetch.masked(first, (7 - thread, 0)))

    source = aligned(random_array(256, np.uint8).view(holder(scalar)))
    out = aligned(np.zeros_like(source))
    cuda_target.launch(reverse, 2, 8, source, out)
    assert out.tobytes() == source.reshape(2, 8, -1)[:, ::-1].tobytes()
