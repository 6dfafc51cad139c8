"""`Mma` at the edges of arrays, and on arrays that no exact call would take."""

import numpy as np
from targets import CUDA_TARGETS, TARGETS, Guarded, aligned

import memspace as ms

from .matrices import copier, numbers, run_warp, stored, sweep

ROWS = 21


def views(scalar, columns):
    """Aligned; at an odd offset and pitch; strided, with its rows reversed. Each as the guarded
    array, all its numbers, and how to take the view of either."""
    per_item = max(8 // scalar.bits, 1)
    items = columns // per_item
    for seed, (width, take) in enumerate(
        [
            (-(-items // 16) * 16, lambda x: x[:, :items]),
            (items + 1 | 1, lambda x: x[:, 1 : items + 1]),
            (2 * items, lambda x: x[::-1, ::2]),
        ]
    ):
        values = numbers(scalar, (ROWS, width, per_item), seed, limit=100)
        yield Guarded(stored(values.reshape(ROWS, -1), scalar)), values, take


def calls(span, columns, unit):
    """(row, column, end, where): inside, over each edge and corner, and far away."""
    far = 2**62
    rows = [(0, 0), (3, 2 * span), (1, unit), (-5, 0), (2, -3 * unit), (-2, -unit), (11, 2 * span)]
    rows += [(18, columns - unit), (ROWS, 0), (0, columns), (-99, 0), (far, 0), (0, -far)]
    ends = [(0, 0, span - 3, 1), (0, span, span + 1, 1), (0, 0, -4, 1), (0, 0, far, 0)]
    return np.array([(*place, far, 1) for place in rows] + ends)


def inside(call, shape, extents):
    """Which of a tile's elements a call touches, and where those lie in the array."""
    row, column, end, where = call
    rows, columns = np.indices(shape) + np.array([row, column])[:, None, None]
    mask = (rows >= 0) & (rows < extents[0]) & (columns >= 0) & (columns < min(end, extents[1]))
    mask &= bool(where)
    return mask, (rows[mask], columns[mask])


def tile_of(values, call, shape, fill):
    (mask, places), tile = inside(call, shape, values.shape), np.full(shape, fill)
    tile[mask] = values[places]
    return tile


OPERANDS = {
    f"{scalar}-{role}-{layout}": (scalar, role, layout)
    for scalar, role, layout in [
        (ms.float16, "a", "row"),
        (ms.bfloat16, "b", "row"),
        (ms.tfloat32, "a", "col"),
        (ms.float64, "b", "col"),
        (ms.int8, "a", "col"),
        (ms.float8_e4m3fn, "b", "col"),
        (ms.int4, "a", "row"),
        (ms.bin1, "b", "col"),
    ]
}


@sweep(TARGETS, OPERANDS, {"simulator": ["int4-a-row"]})
def test_masked_operands(target, case):
    """Multiplied by an identity matrix, an operand shows in the accumulator."""
    operand, role, layout = OPERANDS[case]
    scalar, k = ms.float32 if operand is ms.tfloat32 else operand, 256 // operand.bits
    sums = {64: ms.float64}.get(scalar.bits, ms.float32) if scalar.is_float else ms.int32
    tile, is_a = ms.Mma(operand, (16, 16, k)), role == "a"
    load = ms.Load(scalar, fragment=getattr(tile, role)(layout))
    load_identity = ms.Load(scalar, fragment=tile.b() if is_a else tile.a())
    store = ms.Store(sums, fragment=tile.acc("row" if is_a else "col"))
    product = ms.mma if is_a else target.device(lambda b, a, c: ms.mma(a, b, c))

    def body(lane, array, identity, places, out):
        for i in range(places.shape[0]):
            at = places[i, 0], places[i, 1]
            x = load.masked(array, at, fill=1, end=places[i, 2], where=places[i, 3])
            for j in range(0, identity.shape[0], 16):
                zero = store.access_type.fill(0)
                store(out, (i, 0, j), product(x, load_identity(identity, (j, 0)), zero))

    turned, width = (layout == "row") != is_a, max(k, 16)
    shape, unit = (k, 16) if turned else (16, k), max(8 // scalar.bits, 1)
    identity, columns = aligned(stored(np.eye(width, k), scalar)), 3 * shape[1] + 5 * unit
    places = calls(shape[1], columns, unit)
    for guarded, values, take in views(scalar, columns):
        out = aligned(stored(np.zeros((len(places), 16, width)), sums))
        run_warp(target, body, take(guarded.array), identity, places, out)
        for call, got in zip(places, out[..., :k], strict=True):
            expected = tile_of(take(values).reshape(ROWS, -1), call, shape, fill=1)
            assert (got == (expected.T if turned else expected)).all(), call


ACCUMULATORS = {
    f"{scalar}-{layout}": (scalar, layout)
    for scalar, layout in [
        (ms.float32, "row"),
        (ms.float16, "row"),
        (ms.int32, "col"),
        (ms.int8, "row"),
        (ms.float64, "row"),
    ]
}


@sweep(TARGETS, ACCUMULATORS, {"simulator": ["float16-row"]})
def test_masked_stores(target, case):
    scalar, layout = ACCUMULATORS[case]
    fragment = ms.Mma(ms.float16, (16, 16, 16)).acc(layout)
    load, store = (kind(scalar, fragment=fragment) for kind in (ms.Load, ms.Store))

    def body(lane, array, source, call):
        store.masked(array, (call[0], call[1]), load(source, (0, 0)), end=call[2], where=call[3])

    for guarded, values, take in views(scalar, 53):
        for seed, call in enumerate(calls(16, 53, 1)):
            source = numbers(scalar, (16, 16), seed)
            run_warp(target, body, take(guarded.array), aligned(stored(source, scalar)), call)
            mask, places = inside(call, (16, 16), (ROWS, 53))
            take(values)[..., 0][places] = source[mask]
            assert (guarded.array == stored(values[..., 0], scalar)).all(), call
        guarded.assert_intact()


def test_a_masked_bias_and_a_masked_batch(target):
    tile = ms.Mma(ms.float16, (16, 16, 16))
    bias_row, bias_column = (
        ms.Load(ms.float32, fragment=tile.acc(layout, stride=0)) for layout in ("row", "col")
    )
    load, store = (kind(ms.float32, fragment=tile.acc()) for kind in (ms.Load, ms.Store))

    def body(lane, biases, x, out):
        for i in range(4):  # the last two batches do not exist
            bias = bias_row.masked(biases, 16 * i, fill=-1) + bias_column.masked(biases, 16 * i - 2)
            store(out, (i, 0, 0), load.masked(x, (i, 0, 0), fill=0.5, where=i < x.shape[0]) + bias)

    biases, x = numbers(ms.float32, 21), numbers(ms.float32, (2, 9, 13))
    out = aligned(np.zeros((4, 16, 16), np.float32))
    run_warp(target, body, *(aligned(stored(v, ms.float32)) for v in (biases, x)), out)
    expected = np.pad(x.astype(float), [(0, 2), (0, 7), (0, 3)], constant_values=0.5)
    expected += np.pad(biases, (0, 43), constant_values=-1).reshape(4, 1, 16)
    assert (out == expected + np.pad(biases, (2, 41)).reshape(4, 16, 1)).all()


def test_end_counts_packed_words(target):
    tile, word = ms.Mma(ms.uint4, (16, 8, 64)), ms.Vector(ms.uint4, 8)
    load_a, load_b = (ms.Load(word, fragment=part) for part in (tile.a(), tile.b()))
    store = ms.Store(ms.int32, fragment=tile.acc())

    def body(lane, words, out):
        a, b = load_a.masked(words, (0, 1), end=6), load_b.masked(words, (2, 1))
        store(out, (0, 0), ms.mma(a, b, store.access_type.fill(0)))

    values, out = numbers(ms.uint4, (16, 56)), aligned(np.zeros((16, 8), np.int32))
    run_warp(target, body, aligned(stored(values, ms.uint4).view(np.int32)), out)
    assert (out == values[:, 8:48] @ values[2:10, 8:48].T).all()


@sweep(CUDA_TARGETS, ["row", "col"])
def test_masked_calls_in_shared_memory(target, case):
    fragment, copy = ms.Mma(ms.float16, (16, 16, 16)).acc(case), copier(target)
    load, store = (kind(ms.int16, fragment=fragment) for kind in (ms.Load, ms.Store))

    def body(lane, source, places, loaded, stored):
        shared = ms.shared_array((ROWS, 56), ms.int16)
        for i in range(places.shape[0]):
            at, end, where = (places[i, 0], places[i, 1]), places[i, 2], places[i, 3]
            copy(lane, source, shared)
            x = load.masked(shared, at, fill=-1, end=end, where=where)
            store(loaded, (i, 0, 0), x)
            store.masked(shared, at, -x, end=end, where=where)
            copy(lane, shared, stored[i])

    source, places = np.arange(ROWS * 56, dtype=np.int16).reshape(ROWS, 56), calls(16, 56, 1)[1::3]
    loaded = aligned(np.zeros((len(places), 16, 16), np.int16))
    stored = np.zeros((len(places), ROWS, 56), np.int16)
    run_warp(target, body, source, places, loaded, stored)
    for call, got, after in zip(places, loaded, stored, strict=True):
        assert (got == tile_of(source, call, (16, 16), fill=-1)).all(), call
        after[inside(call, (16, 16), source.shape)[1]] *= -1
        assert (after == source).all(), call
