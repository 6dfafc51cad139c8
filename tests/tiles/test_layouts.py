import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from reference import codes_of, holder, random_array
from targets import aligned
from tensor_layouts import ComposedLayout, size

import memspace as ms
from memspace.tiles.layouts import KernelLayout
from memspace.tiles.shared_tile import tile_type

extents = st.recursive(st.integers(1, 5), lambda inner: st.tuples(inner, inner), max_leaves=2)
swizzles = st.builds(
    lambda bits, base, extra, sign: ms.Swizzle(bits, base, sign * (bits + extra)),
    st.integers(1, 3),
    st.integers(0, 3),
    st.integers(0, 2),
    st.sampled_from([1, -1]),
)


@st.composite
def layouts(draw):
    def strides(shape):
        return tuple(map(strides, shape)) if isinstance(shape, tuple) else draw(st.integers(0, 40))

    shape = draw(st.tuples(extents, extents))
    layout = ms.Layout(shape, strides(shape))
    outer = draw(st.none() | swizzles | st.just(ms.Layout((3, 50), (70, 1))))
    return (
        layout if outer is None else ComposedLayout(outer, layout, offset=draw(st.integers(0, 9)))
    )


@given(layouts())
@settings(max_examples=60)
def test_device_code_agrees_with_tensor_layouts(layout):
    lowered, tile = KernelLayout(layout), tile_type(layout, ms.int8)
    for i in range(-3, size(layout) + 3):
        assert lowered(np.int64(i)) == layout(i)
    for row, column in np.ndindex(tile.shape):
        assert (
            lowered(np.int32(row), np.uint8(column))
            == tile.offsets[row, column]
            == layout(row, column)
        )


NAMED = {
    "nested": ms.Layout(((2, 3), (5, 2)), ((1, 10), (2, 30))),
    "swizzled": ms.compose(ms.Swizzle(2, 1, 3), ms.Layout((6, 10), (16, 1))),
    "offset": ComposedLayout(ms.Swizzle(1, 0, -2), ms.Layout((6, 10), (-1, 7)), offset=5),
}


@pytest.mark.parametrize("name", NAMED)
def test_a_layout_is_callable_in_a_kernel(target, name):
    layout, swizzle = NAMED[name], ms.Swizzle(3, 0, 3)

    def body(i, out):
        out[i, 0] = layout(i - 2)
        out[i, 1] = layout(i % 6, i // 6)
        out[i, 2] = swizzle(i)

    out = np.zeros((60, 3), np.int64)
    target.run(body, 60, out)
    assert out.tolist() == [[layout(i - 2), layout(i % 6, i // 6), swizzle(i)] for i in range(60)]


def test_constant_divisions_are_folded(compiler):
    layout = NAMED["nested"]

    def kernel(out):
        out[0] = layout(out[1])

    ptx = ms.inspect(compiler.jit(kernel), "int64[::1]").ptx
    assert "div." not in ptx and "rem." not in ptx


def test_a_swizzle_reaches_past_the_last_offset():
    layout = ms.compose(ms.Swizzle(3, 4, 3), ms.Layout(129))
    assert tile_type(layout, ms.uint8).slots == 145

    def kernel(out):
        tile = ms.shared_tile(layout, ms.uint8)
        tile[cuda.threadIdx.x] = 1
        cuda.syncthreads()
        out[0] = tile[out[1]]

    assert ms.inspect(kernel, "int64[::1]").shared_bytes in (145, 145 + 1024)


@pytest.mark.parametrize(
    "layout", [ms.swizzled((8, 32), ms.int16), ms.row_major((8, 32), 3)], ids=str
)
def test_policies_and_indexing_agree_on_a_tile(cuda_target, layout):
    store, load = ms.Store(ms.int16, 8, "shared"), ms.Load(ms.int16, 8)

    def kernel(source, by_index, shifted, columns):
        tile = ms.shared_tile(layout, ms.int16)
        row, column = cuda.threadIdx.x // 4, cuda.threadIdx.x % 4 * 8
        store.masked(tile, (row, column), load(source, (row, column)))
        tile[row, column + 1] = -tile[row, column + 1]
        cuda.syncthreads()
        for k in range(8):
            by_index[row, column + k] = tile[row, column + k]
            shifted[row, column + k] = load.masked(tile, (row, column + 3), fill=-1)[k]
        for k in range(4):
            columns[k, cuda.threadIdx.x] = tile.column((3, cuda.threadIdx.x), 4)[k]

    source = aligned(np.arange(256, dtype=np.int16).reshape(8, 32))
    by_index, shifted, columns = (
        np.zeros_like(source),
        np.zeros_like(source),
        np.zeros((4, 32), np.int16),
    )
    cuda_target.launch(kernel, 1, 32, source, by_index, shifted, columns)
    expected = source * np.where(np.arange(32) % 8 == 1, -1, 1)
    assert (by_index == expected).all() and (columns == expected[3:7]).all()
    assert (shifted == np.pad(expected[:, 3:], ((0, 0), (0, 3)), constant_values=-1)).all()


@pytest.mark.parametrize(
    "scalar, rows, columns, rows_apart",
    [
        (ms.uint8, 8, 4, 8),
        (ms.uint8, 16, 16, 1),
        (ms.float16, 4, 2, 2),
        (ms.float32, 4, 8, 1),
        (ms.uint4, 8, 8, 1),
        (ms.uint4, 2, 1, 1),
        (ms.bin1, 8, 4, 4),
        (ms.float64, 1, 2, 1),
    ],
    ids=str,
)
def test_blocks_of_a_tile_come_transposed(cuda_target, scalar, rows, columns, rows_apart):
    shape = (32, 512 // scalar.bits)
    copy = ms.TileCopy(scalar, shape, 8, ms.swizzled(shape, scalar, rows_apart))
    store = ms.Store(scalar, rows * columns)

    def kernel(source, corners, out):
        tile, k = copy.tile(), cuda.threadIdx.x
        copy.load(source, (0, 0), tile)
        store.masked(out, (k, 0), tile.transposed((corners[k, 0], corners[k, 1]), rows, columns))

    source = aligned(random_array((32, 64), np.uint8).view(holder(scalar)))
    picks = np.random.default_rng(0).integers(0, 1 << 20, (8, 2))
    corners, codes = picks * (rows, columns) % shape, codes_of(source, scalar.bits)
    out = np.zeros((8, store.nbytes), np.uint8).view(holder(scalar))
    cuda_target.launch(kernel, 1, 8, source, corners, out)
    expected = [codes[i : i + rows, j : j + columns].T.ravel() for i, j in corners]
    assert (codes_of(out, scalar.bits) == expected).all()


SWIZZLED, BY_COLUMNS = ms.swizzled((8, 64), ms.uint8), ms.Layout((8, 64))
WIDE, TOO_WIDE, GLOBAL = ms.Load(ms.uint8, 8), ms.Load(ms.uint8, 32), ms.Load(ms.uint8, 4, "global")


@pytest.mark.parametrize(
    "use, error, complaint",
    [
        (lambda i: TOO_WIDE(ms.shared_tile(SWIZZLED, ms.uint8), (0, 0)), None, "cross a chunk"),
        (lambda i: WIDE(ms.shared_tile(SWIZZLED, ms.int8), (0, 0)), None, "tile holds int8"),
        (lambda i: GLOBAL(ms.shared_tile(SWIZZLED, ms.uint8), (0, 0)), None, "not in global"),
        (lambda i: WIDE(ms.shared_tile(SWIZZLED, ms.uint8), (i, 12)), ValueError, "swizzled here"),
        (lambda i: ms.shared_tile(SWIZZLED, ms.uint8)[8 + i, 0], IndexError, "axis 0"),
        (
            lambda i: ms.shared_tile(SWIZZLED, ms.uint8).column((5 + i, 0), 4),
            IndexError,
            "from row 5",
        ),
        (
            lambda i: ms.shared_tile(SWIZZLED, ms.uint8).transposed((i + 2, 0), 4, 4),
            ValueError,
            "misaligned",
        ),
        (
            lambda i: ms.shared_tile(SWIZZLED, ms.uint8).transposed((i, 64), 4, 4),
            IndexError,
            "axis 1",
        ),
        (
            lambda i: ms.shared_tile(SWIZZLED, ms.uint8).transposed((0, 0), 3, 4),
            None,
            "powers of two",
        ),
        (
            lambda i: ms.shared_tile(BY_COLUMNS, ms.uint8).transposed((0, 0), 2, 4),
            None,
            "cross a chunk",
        ),
    ],
)
def test_misuse_of_a_tile(cpu, use, error, complaint):
    with pytest.raises(error or cpu.refusal, match=complaint):
        cpu.run(use, 1)


@pytest.mark.parametrize(
    "layout, scalar, complaint",
    [
        (ms.Layout((4, 4), (-1, 4)), ms.int8, "negative offset"),
        (ms.Layout((2**20, 2**20)), ms.int8, "coordinates"),
        (ms.row_major((256, 256)), ms.float32, "no GPU gives"),
        (ms.row_major((4, 3)), ms.int4, "whole bytes"),
    ],
)
def test_layouts_that_no_tile_can_have(layout, scalar, complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        ms.shared_tile(layout, scalar)


@pytest.mark.parametrize(
    "chunks, rows_apart", [*itertools.product([1, 2, 3, 4, 6, 8, 12, 32], [1, 4])]
)
@pytest.mark.parametrize("scalar", [ms.bin1, ms.float16, ms.float64], ids=str)
def test_the_offered_swizzle_is_free_of_conflicts(scalar, chunks, rows_apart):
    lanes = 128 // scalar.bits
    layout = ms.swizzled((32, chunks * lanes), scalar, rows_apart)
    places = np.array([[layout(i, j * lanes) // lanes for j in range(chunks)] for i in range(32)])
    assert len(np.unique(places)) == places.size
    down, along = places[::rows_apart].T.reshape(-1, 8), places.reshape(-1, 8)
    assert (np.sort(np.vstack([down, along]) % 8) == np.arange(8)).all()
