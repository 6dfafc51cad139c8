"""What is computed on accumulators, and their loads and stores apart from any product."""

import numpy as np
import pytest
from numba import cuda
from targets import CUDA_TARGETS, TARGETS, aligned

import memspace as ms

from .matrices import Window, copier, run_warp, sweep

SHAPE = (32, 16)
TILE = ms.Mma(ms.float16, (*SHAPE, 16))
ROWS, COLUMNS = np.indices(SHAPE)
HELD = [ms.int8, ms.float16, ms.bfloat16, ms.int32, ms.float64]


def moves(scalar, tile=TILE, layout="row", space="generic"):
    return [kind(scalar, space=space, fragment=tile.acc(layout)) for kind in (ms.Load, ms.Store)]


@pytest.mark.parametrize("family", [ms.Wmma, ms.Mma])
@pytest.mark.parametrize("scalar", [ms.float32, ms.float16, ms.int32], ids=str)
def test_lane_by_lane_operations(target, family, scalar):
    tile = family(ms.int8 if scalar is ms.int32 else ms.float16, (*SHAPE, 32))
    (load, store), (load_turned, _) = moves(scalar, tile), moves(scalar, tile, "col")
    x, y = Window(scalar, SHAPE, "row", 0, limit=30), Window(scalar, SHAPE, "col", 1, limit=30)
    outs, at = [Window(scalar, SHAPE, "row", 2) for _ in range(3)], x.index

    def body(lane, x, y, clamped, chosen, mapped, three):
        v, w = load(x, at), load_turned(y, at)
        store(clamped, at, ms.maximum(v * three - w, 0))
        store(chosen, at, ms.where((v > w) & (w != 0), abs(v), 1 - w))
        store(mapped, at, v.map(lambda a, b, n: a - n * b if a > 0 else b, w, three))

    run_warp(target, body, x.array, y.array, *(out.array for out in outs), 3)
    v, w = x.matrix, y.matrix
    outs[0].assert_holds(np.maximum(v * 3 - w, 0))
    outs[1].assert_holds(np.where((v > w) & (w != 0), abs(v), 1 - w))
    outs[2].assert_holds(np.where(v > 0, v - 3 * w, w))


def pattern(value, row, column, offset):
    return (row * 7 + column * 3 + offset) % 127


@sweep(TARGETS, HELD)
def test_stores_put_each_index_in_its_place(target, case):
    store, store_turned = (moves(case, layout=layout)[1] for layout in ("row", "col"))
    outs = [Window(case, SHAPE, layout, 0) for layout in ("row", "col")]
    at, place = outs[0].index, target.device(pattern)

    def body(lane, out, turned):
        indexed = store.access_type.fill(0).map_indexed(place, 5)
        store(out, at, indexed)
        store_turned(turned, at, indexed)

    run_warp(target, body, *(out.array for out in outs))
    for out in outs:
        out.assert_holds(pattern(0, ROWS, COLUMNS, 5))


@sweep(TARGETS, HELD)
def test_astype_and_loads_of_every_width(target, case):
    load, load_turned = (moves(case, layout=layout)[0] for layout in ("row", "col"))
    x, y = (Window(case, SHAPE, layout, seed) for seed, layout in enumerate(("row", "col")))
    store, narrow = moves(ms.float32)[1], moves(ms.float16)[1]
    out, halves = Window(ms.float32, SHAPE, "row", 3), Window(ms.float16, SHAPE, "row", 4)
    at, at_out, at_halves = x.index, out.index, halves.index

    def body(lane, x, y, out, halves):
        difference = load(x, at).astype(ms.float32) - load_turned(y, at).astype(ms.float32)
        store(out, at_out, difference)
        narrow(halves, at_halves, ms.minimum(abs(difference), 9001).astype(ms.float16))

    run_warp(target, body, x.array, y.array, out.array, halves.array)
    out.assert_holds(x.matrix - y.matrix)
    halves.assert_holds(np.minimum(abs(x.matrix - y.matrix), 9001))


@sweep(CUDA_TARGETS, [(32, 16), (16, 8)])
def test_ldmatrix_and_stmatrix_each_alone(target, case):
    tile, copy = ms.Mma(ms.float16, (*case, 16)), copier(target)
    load, store = moves(ms.int16, tile, "row", "shared")
    load_turned, store_turned = moves(ms.int16, tile, "col", "shared")
    read, write = moves(ms.int16, tile, "row", "global")

    def body(lane, source, stored, loaded):
        shared = ms.shared_array((40, 72), ms.int16)
        copy(lane, source, shared)
        write(loaded[0], (0, 0), load(shared, (1, 8)))
        write(loaded[1], (0, 0), load_turned(shared, (3, 16)))
        copy(lane, source, shared)
        store(shared, (1, 8), read(source, (0, 0)))
        store_turned(shared, (3, 32), read(source, (0, 0)))
        copy(lane, shared, stored)

    (m, n), source = case, aligned(np.arange(40 * 72, dtype=np.int16).reshape(40, 72))
    stored, loaded = np.zeros_like(source), aligned(np.zeros((2, m, n), np.int16))
    run_warp(target, body, source, stored, loaded)
    assert (loaded[0] == source[1 : 1 + m, 8 : 8 + n]).all()
    assert (loaded[1] == source[3 : 3 + n, 16 : 16 + m].T).all()
    expected = source.copy()
    expected[1 : 1 + m, 8 : 8 + n] = source[:m, :n]
    expected[3 : 3 + n, 32 : 32 + m] = source[:m, :n].T
    assert (stored == expected).all()


def test_each_warp_stores_once(cuda_target):
    load, store = moves(ms.int32)

    def body(thread, counts):
        at = thread // 32 * 32, 0
        for _ in range(3):
            store(counts, at, load(counts, at) + (thread // 32 + 1))
            ms.sync_warp()

    counts = aligned(np.arange(128 * 16, dtype=np.int32).reshape(128, 16))
    expected = counts + 3 * (np.arange(128)[:, None] // 32 + 1)
    cuda_target.run(body, 128, counts)
    assert (counts == expected).all()


def test_a_threads_own_lanes_lie_where_ptx_puts_them(cuda_target):
    accumulator = ms.Mma(ms.float16, (16, 8, 16)).acc()
    load, store = (
        ms.Load(ms.float32, fragment=accumulator),
        ms.Store(ms.float32, fragment=accumulator),
    )
    keep, Sums = ms.Store(ms.float32, 4), load.access_type

    def kernel(matrix, shares, doubled):
        own = load(matrix, (0, 0)).own_lanes()
        keep(shares, (cuda.threadIdx.x, 0), own)
        store(doubled, (0, 0), Sums.from_lanes(own * 2))

    matrix = aligned(np.arange(128, dtype=np.float32).reshape(16, 8))
    shares, doubled = aligned(np.zeros((32, 4), np.float32)), aligned(np.zeros_like(matrix))
    cuda_target.launch(kernel, 1, 32, matrix, shares, doubled)
    expected = np.hstack([matrix[:8].reshape(32, 2), matrix[8:].reshape(32, 2)])
    assert (shares == expected).all() and (doubled == 2 * matrix).all()
