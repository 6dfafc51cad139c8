import ml_dtypes
import numba
import numpy as np
import pytest
from numba import cuda
from targets import Guarded, aligned

import memspace as ms

DTYPES = [
    np.int32,
    np.uint32,
    np.int64,
    np.uint64,
    np.float16,
    ml_dtypes.bfloat16,
    np.float32,
    np.float64,
]


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize("nbytes", [8, 16])
def test_contended_adds(target, dtype, nbytes):
    size = nbytes // np.dtype(dtype).itemsize
    add, load = ms.AtomicAdd(dtype, size), ms.Load(dtype, size)

    def body(i, values, totals):
        add(totals, i % 2 * size, load(values, (i, 0)))
        add.masked(totals, i % 7 * 3 - 1, load(values, (i, 0)), end=17)

    values = np.random.default_rng(0).integers(0, 4, (40, size))
    expected = np.ones(20, np.int64)
    for i, row in enumerate(values):
        expected[i % 2 * size :][:size] += row
        lanes = i % 7 * 3 - 1 + np.arange(size)
        inside = (lanes >= 0) & (lanes < 17)
        expected[lanes[inside]] += row[inside]
    totals = Guarded(np.ones(20, dtype))
    target.run(body, 40, load.view(aligned(values.astype(dtype))), add.view(totals.array))
    assert totals.array.astype(np.int64).tolist() == expected.tolist()
    totals.assert_intact()


@pytest.mark.parametrize("scalar", [ms.int32, ms.float16, ms.bfloat16, ms.float32], ids=str)
def test_adds_in_shared_memory(cuda_target, scalar):
    add, load, store = (kind(scalar, 4, "shared") for kind in (ms.AtomicAdd, ms.Load, ms.Store))

    def kernel(out):
        totals = ms.shared_array(4, scalar)
        if cuda.threadIdx.x == 0:
            store(totals, 0, store.access_type.fill(0))
        cuda.syncthreads()
        add(totals, 0, add.access_type(1, 2, 3, cuda.threadIdx.x % 2))
        cuda.syncthreads()
        if cuda.threadIdx.x < 4:
            out[cuda.threadIdx.x] = load(totals, 0)[cuda.threadIdx.x]

    out = np.zeros(4)
    cuda_target.launch(kernel, 1, 40, out)
    assert out.tolist() == [40, 80, 120, 20]


def test_adds_from_prange():
    add = ms.AtomicAdd(ms.float32, 4)

    @numba.njit(parallel=True)
    def count(totals):
        for _ in numba.prange(200_000):
            add(totals, 0, add.access_type(1, 2, 3, 4))

    totals = aligned(np.zeros(4, np.float32))
    count(totals)
    assert totals.tolist() == [200_000, 400_000, 600_000, 800_000]


@pytest.mark.parametrize(
    "scalar, arch, widths",
    [
        (ms.float32, "sm_90", [16]),
        (ms.bfloat16, "sm_90", [16]),
        (ms.float16, "sm_100", [16]),
        (ms.float32, "sm_80", [4] * 4),
        (ms.float16, "sm_75", [4] * 4),
        (ms.int64, "sm_90", [8] * 2),
        (ms.bfloat16, "sm_75", None),
    ],
    ids=str,
)
def test_vector_atomics_from_sm_90(compiler, scalar, arch, widths):
    add, load = ms.AtomicAdd(scalar, space="global"), ms.Load(scalar, space="global")

    def kernel(source, totals):
        add(totals, 0, load(source, cuda.grid(1) * load.access_size))

    array = np.zeros(1, scalar.dtype)
    report = ms.inspect(compiler.jit(kernel), (array, array), arch=arch)
    if widths:
        assert [access.nbytes for access in report.accesses if access.array == "totals"] == widths
    else:
        assert "atom.global.cas.b16" in report.ptx
