import numpy as np
import pytest
from numba import cuda

import memspace as ms


@pytest.mark.parametrize("threads", [15, 65, 96])
def test_reductions(cuda_target, threads):
    pair = ms.Vector(ms.int8, 2)

    def kernel(values, out):
        thread = cuda.threadIdx.x
        x = values[thread]
        out[0, thread], out[1, thread] = np.int64(ms.warp_sum(x)), ms.warp_min(np.float64(x))
        out[2, thread] = np.int64(ms.warp_max(pair(x, 0))[0])
        for k in range(2):
            out[3 + k, thread] = np.int64(ms.block_sum(pair(x, 100))[k])
        out[5, thread], out[6, thread] = (
            ms.block_min(np.float32(x)),
            ms.block_max(np.int64(x) << 33) >> 33,
        )
        ms.sync_warp()
        out[7, thread] = np.int64(ms.shuffle(x, thread % 32 + 3))

    values = np.random.default_rng(threads).integers(-128, 128, threads).astype(np.int8)
    out = np.zeros((8, threads), np.int64)
    cuda_target.launch(kernel, 1, threads, values, out)
    for thread, got in enumerate(out.T.tolist()):
        warp, lane = values[thread // 32 * 32 :][:32].tolist(), thread % 32
        in_block = [sum(values.tolist()), 100 * threads, values.min(), values.max()]
        neighbour = warp[lane + 3 if lane + 3 < len(warp) else lane]
        assert got == [sum(warp), min(warp), max(warp), *in_block, neighbour]


def test_a_divergent_call_is_an_error_in_the_simulator(simulator):
    def kernel(out):
        if cuda.threadIdx.x < 3:
            out[0] = ms.warp_sum(1)

    with pytest.raises(ValueError, match="all the threads of a warp"):
        simulator.launch(kernel, 1, 4, np.zeros(1))


def test_a_warp_that_returns_early_is_an_error_in_the_simulator(simulator):
    def kernel(out):
        if cuda.threadIdx.x < 32:
            out[0] = ms.block_sum(1)

    with pytest.raises(ValueError, match="Only 32 of the block's 33 threads"):
        simulator.launch(kernel, 1, 33, np.zeros(1))


def test_the_first_failure_is_the_one_reported(simulator):
    def kernel(out):
        out[cuda.threadIdx.x] = 1
        out[0] = ms.block_sum(1)

    with pytest.raises(IndexError):
        simulator.launch(kernel, 1, 33, np.zeros(32))


def test_a_fragment_is_not_shared(simulator):
    sums = ms.Load(ms.float32, fragment=ms.Mma(ms.float16, (16, 8, 16)).acc()).access_type

    def kernel(out):
        out[0] = ms.warp_max(sums.fill(0))

    with pytest.raises(ms.UsageError, match="use its own_lanes"):
        simulator.launch(kernel, 1, 32, np.zeros(1))
