"""Skewed tiles read as any other does, whatever the array's pitch and offset."""

import numpy as np
import pytest
from numba import cuda
from reference import codes_of, holder, random_array
from targets import aligned

import memspace as ms

# Each with a block of (rows, columns) for `transposed`.
CASES = [
    (ms.uint8, (16, 16), (16, 4)),
    (ms.uint8, (4, 96), (2, 32)),
    (ms.uint8, (4, 16), (2, 2)),
    (ms.uint4, (4, 32), (4, 8)),
    (ms.bin1, (2, 128), (2, 4)),
    (ms.uint16, (8, 8), (8, 2)),
    (ms.uint32, (8, 12), (2, 2)),
    (ms.uint64, (3, 4), (1, 2)),
]


def arrays(scalar, shape):
    """With an odd pitch, an aligned one, reversed rows, and strided ones."""
    rows, items = shape[0] + 2, (shape[1] * scalar.bits + 3 * 128) // max(scalar.bits, 8)
    odd, even, wide = (
        aligned(random_array((rows, n), holder(scalar))) for n in (items + 3, items, items * 2)
    )
    return odd[:, 1:], even, odd[::-1], wide[:, ::2]


@pytest.mark.parametrize("scalar, shape, block", CASES, ids=str)
def test_blocks(cuda_target, scalar, shape, block):
    (rows, columns), lanes = block, 128 // scalar.bits
    raw = shape[0], shape[1] + lanes
    copy = ms.TileCopy(scalar, raw, 3, ms.swizzled(raw, scalar), "skewed")
    across, count = shape[1] // columns, shape[0] // rows * (shape[1] // columns)
    store = ms.Store(scalar, rows * columns)

    def kernel(array, origins, out):
        tile, k = copy.tile(), cuda.blockIdx.x
        copy.load(array, (origins[k, 0], origins[k, 1]), tile, 1)
        for n in range(cuda.threadIdx.x, count, 3):
            corner = n // across * rows, n % across * columns
            store(out, (k, n, 0), tile.transposed(corner, rows, columns))

    # Inside, to the scalar; and across each edge.
    origins = [(1, lanes), (0, lanes + 1), (-1, -1), (3, 3 * lanes + 8)]
    if cuda_target.name != "simulator":
        origins += [(k % 5 - 1, k) for k in range(-lanes - 1, 4 * lanes + 3)]
    for array in arrays(scalar, shape):
        items = rows * columns * scalar.bits // max(scalar.bits, 8)
        out = aligned(np.zeros((len(origins), count, items), holder(scalar)))
        cuda_target.launch(kernel, len(origins), 3, array, np.array(origins), out)
        padded = np.pad(codes_of(array, scalar.bits), 512, constant_values=1)
        for (row, column), got in zip(origins, codes_of(out, scalar.bits), strict=True):
            tile = padded[512 + row :, 512 + column :][: shape[0], : shape[1]]
            blocks = tile.reshape(-1, rows, across, columns).transpose(0, 2, 3, 1)
            assert (got.ravel() == blocks.ravel()).all(), (array.strides, row, column)


def test_each_stage_of_a_pipeline_has_its_own_skews(cuda_target):
    pipeline = ms.Pipeline(ms.TileCopy(ms.int16, (3, 16), 8, method="skewed"), stages=3)

    def kernel(batch, out):
        ring, thread = pipeline.open(), cuda.threadIdx.x
        for step in range(-2, out.shape[0]):
            if step >= 0:
                tile = ring.wait()
                out[step, thread] = tile.column((1, thread), 2).sum() * 1000 + tile[0, thread]
            if step + 2 < out.shape[0]:
                ring.fetch(batch, (1, step + 2, (step + 2) * 7))

    batch = aligned(np.arange(2 * 8 * 43, dtype=np.int16).reshape(2, 8, 43))
    out = np.zeros((6, 8), np.int64)
    cuda_target.launch(kernel, 1, 8, batch, out)
    tiles = np.array([batch[1, k : k + 3, k * 7 : k * 7 + 8] for k in range(6)], np.int64)
    assert (out == tiles[:, 1:].sum(axis=1) * 1000 + tiles[:, 0]).all()


SKEWED, load = ms.TileCopy(ms.uint8, (8, 64), 32, method="skewed"), ms.Load(ms.uint8)


def test_an_odd_pitch_is_read_once_in_aligned_chunks():
    def kernel(array):
        SKEWED.load(array, (0, 16), SKEWED.tile())

    requests = ms.trace(kernel, 1, 32, np.zeros((8, 99), np.uint8)).select(op="load").requests
    assert [(request.nbytes, len(request.addresses)) for request in requests] == [(16, 32)]


@pytest.mark.parametrize("arch, is_async", [("sm_75", False), ("sm_80", True)])
def test_it_is_asynchronous_where_it_can_be(compiler, arch, is_async):
    def kernel(array, out):
        tile = SKEWED.tile()
        SKEWED.load(array, (0, 16), tile)
        out[0] = tile[1, cuda.threadIdx.x]

    report = ms.inspect(compiler.jit(kernel), "uint8[:, ::1], uint8[::1]", arch=arch)
    assert ("LDGSTS" in report.sass) == is_async and report.local_bytes == 0


@pytest.mark.parametrize(
    "kernel, error, complaint",
    [
        (lambda x: SKEWED.store(x, (0, 0), SKEWED.tile()), ms.UsageError, "only be loaded"),
        (lambda x: load(SKEWED.tile(), (0, 0)), ms.UsageError, "a skewed tile of uint8"),
        (lambda x: SKEWED.tile()[0, 48], IndexError, "narrower than its copy.*out of bounds"),
        (lambda x: SKEWED.tile().__setitem__((0, 0), 1), ms.UsageError, "cannot be written"),
    ],
)
def test_misuse(simulator, kernel, error, complaint):
    with pytest.raises(error, match=complaint):
        simulator.launch(kernel, 1, 32, np.zeros((8, 48), np.uint8))


@pytest.mark.parametrize(
    "shape, layout",
    [
        ((8, 24), None),
        ((8, 16), None),
        ((32,), None),
        ((2, 2, 32), None),
        ((8, 32), ms.row_major((8, 32), padding=4)),
    ],
    ids=str,
)
def test_an_unsuitable_tile_is_refused(shape, layout):
    with pytest.raises(ms.PolicyError, match="two or more whole"):
        ms.TileCopy(ms.uint8, shape, 32, layout, "skewed")
