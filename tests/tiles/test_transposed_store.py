from collections import Counter

import numpy as np
import pytest
from numba import cuda
from reference import array_of, codes_of, holder, random_array
from targets import Guarded, Prepared, aligned

import memspace as ms

# (scalar, shape, threads, overlap)
CASES = [
    (ms.uint8, (64, 48), 32, 0),
    (ms.uint8, (64, 48), 32, 32),
    (ms.uint8, (32, 6), 64, 16),
    (ms.float16, (8, 5), 32, 0),
    (ms.int4, (64, 12), 32, 32),
    (ms.bin1, (128, 8), 32, 0),
    (ms.float32, (128, 3), 96, 8),
    (ms.float64, (8, 4), 32, 2),
]


def transposer(copy, overlap):
    """Block k puts its own tile into plane k."""

    def kernel(tiles, origins, out):
        tile, k = copy.tile(), cuda.blockIdx.x
        copy.load(tiles, (k, 0, 0), tile)
        copy.store_transposed(out, (k, origins[k, 0], origins[k, 1]), tile, overlap)

    return kernel


def expected_plane(plane, origin, tile, bits, overlap):
    codes, (line, column) = codes_of(plane, bits), origin.tolist()
    for row, values in enumerate(tile.T, line):
        first = 0
        if overlap and plane.strides[1] == plane.itemsize:
            first = -((plane.ctypes.data + row * plane.strides[0]) * 8 // bits + column) % overlap
        for k in range(first, first + len(values) - overlap):
            if 0 <= row < len(codes) and 0 <= column + k < codes.shape[1]:
                codes[row, column + k] = values[k]
    return array_of(codes, bits, plane.dtype)


@pytest.mark.parametrize("scalar, shape, threads, overlap", CASES, ids=str)
def test_values(cuda_target, scalar, shape, threads, overlap):
    """Tiles inside, across each edge and outside, in aligned, odd, short and strided rows."""
    kernel = transposer(ms.TileCopy(scalar, shape, threads), overlap)
    step, dtype = max(8 // scalar.bits, 1), holder(scalar)
    items = shape[0] // step
    origins = [(1, 0), (-1, -3), (3, 35)]
    if cuda_target.name != "simulator":
        origins += [(k % 5 - 1, k) for k in range(-items - 1, items + 35)]
        origins += [(0, 2**59), (2**62, 0), (-(2**62), -(2**59))]
    origins = np.array(origins) * (1, step)
    tiles = aligned(random_array((len(origins), shape[0], shape[1] // step), dtype))
    for pitch, columns in (
        (items + 32, np.s_[:]),
        (items + 33, np.s_[1:]),
        (7, np.s_[:3]),
        (2 * items + 2, np.s_[::2]),
    ):
        guarded = Guarded(random_array((len(origins), shape[1] + 2, pitch), dtype, 1))
        out, expected = guarded.array[..., columns], guarded.array.copy()
        for k, tile in enumerate(codes_of(tiles, scalar.bits)):
            expected[k, :, columns] = expected_plane(out[k], origins[k], tile, scalar.bits, overlap)
        cuda_target.launch(kernel, len(origins), threads, tiles, origins, out)
        assert guarded.array.tobytes() == expected.tobytes(), pitch
        guarded.assert_intact()
