"""Fragments in shared tiles, whose rows a layout pads or swizzles."""

import numpy as np
import pytest
from numba import cuda
from targets import CUDA_TARGETS, aligned

import memspace as ms

from .matrices import numbers, run_warp, stored, sweep

# The product, its operand and accumulator, and the layouts of A and B.
CASES = {
    "float16": (ms.Mma, ms.float16, ms.float32, "row", "row"),
    "bfloat16": (ms.Mma, ms.bfloat16, ms.float32, "col", "col"),
    "float64": (ms.Mma, ms.float64, ms.float64, "row", "row"),
    "int8": (ms.Mma, ms.int8, ms.int32, "col", "col"),
    "int4": (ms.Mma, ms.int4, ms.int32, "row", "col"),
    "bin1": (ms.Mma, ms.bin1, ms.int32, "row", "col"),
    "padded": (ms.Wmma, ms.float16, ms.float32, "row", "row"),
}


def mover(target, scalar, inward):
    """A device function by which a warp copies 16-byte vectors to or from a tile."""
    load, store = ms.Load(scalar), ms.Store(scalar)

    def move(lane, source, destination):
        cuda.syncthreads()
        rows, columns = destination.shape if inward else source.shape
        for row in range(lane, rows, 32):
            for column in range(0, columns, load.access_size):
                store(destination, (row, column), load(source, (row, column)))
        cuda.syncthreads()

    return target.device(move)


@sweep(CUDA_TARGETS, CASES, {"simulator": ["float16", "int4", "padded"]})
def test_products_of_tiles(target, case):
    family, scalar, sums, layout_a, layout_b = CASES[case]
    k, unit = 512 // scalar.bits, 256 // scalar.bits
    tile, shape = family(scalar, (32, 16, k)), (72, 2 * max(k, 32))
    layout = ms.swizzled(shape, scalar) if family is ms.Mma else ms.row_major(shape, padding=8)
    load_a = ms.Load(scalar, space="shared", fragment=tile.a(layout_a))
    load_b = ms.Load(scalar, fragment=tile.b(layout_b))
    store, fill = ms.Store(sums, fragment=tile.acc()), mover(target, scalar, inward=True)

    def body(lane, source, out, row):
        shared = ms.shared_tile(layout, scalar)
        fill(lane, source, shared)
        a, b = load_a(shared, (row, unit)), load_b(shared, (2 * row, 0))
        store(out, (0, 0), ms.mma(a, b, store.access_type.fill(0)))

    values, out = numbers(scalar, shape), aligned(stored(np.zeros((32, 16)), sums))
    run_warp(target, body, aligned(stored(values, scalar)), out, 2)
    a = (values[2:, unit:] if layout_a == "row" else values[2:, unit:].T)[:32, :k]
    b = (values[4:] if layout_b == "row" else values[4:].T)[:k, :16]
    assert (out == a @ b).all()


@sweep(CUDA_TARGETS, [ms.int16, ms.int32], {"simulator": ["int16"]})
def test_accumulators_in_a_swizzled_tile(target, case):
    tile, layout = ms.Mma(ms.float16, (16, 16, 16)), ms.swizzled((32, 64), case)
    load, store = (kind(case, fragment=tile.acc()) for kind in (ms.Load, ms.Store))
    turn = ms.Store(case, fragment=tile.acc("col"))
    fill, drain = (mover(target, case, inward) for inward in (True, False))

    def body(lane, cells, loaded):
        shared = ms.shared_tile(layout, case)
        fill(lane, cells, shared)
        x = load.masked(shared, (20, 53), fill=-1)
        store(loaded, (0, 0), x)
        ms.sync_warp()
        store(shared, (1, 8), x)
        turn(shared, (3, 32), x)
        store.masked(shared, (24, -3), x)
        drain(lane, shared, cells)

    expected = np.arange(32 * 64, dtype=case.name).reshape(32, 64)
    cells, loaded = aligned(expected), aligned(np.zeros((16, 16), case.name))
    run_warp(target, body, cells, loaded)
    x = np.pad(expected[20:, 53:], [(0, 4), (0, 5)], constant_values=-1)
    expected[1:17, 8:24], expected[3:19, 32:48], expected[24:, :13] = x, x.T, x[:8, 3:]
    assert (loaded == x).all() and (cells == expected).all()


@pytest.mark.parametrize(
    "family, layout, at, complaint",
    [
        (ms.Wmma, ms.swizzled((16, 64), ms.float16), (0, 0), "has no plain row pitch"),
        (ms.Mma, ms.row_major((16, 16), padding=4), (0, 0), "must start on 16 bytes"),
        (ms.Mma, ms.swizzled((16, 64), ms.float16), (0, 4), "column 4 is misaligned"),
        (ms.Mma, ms.swizzled((16, 64), ms.float16), (1, 0), "row 1 are out of bounds"),
    ],
)
def test_refusals(simulator, family, layout, at, complaint):
    load = ms.Load(ms.float16, fragment=family(ms.float16, (16, 16, 16)).a())
    with pytest.raises((ms.UsageError, ValueError, IndexError), match=complaint):
        run_warp(simulator, lambda lane, x: load(ms.shared_tile(layout, ms.float16), at), 0)
