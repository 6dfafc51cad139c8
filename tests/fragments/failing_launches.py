"""Makes one bad launch, which ruins its CUDA context: `python failing_launches.py PACKAGE CASE`."""

import importlib
import sys

import numpy as np

import memspace as ms

cuda = importlib.import_module(f"{sys.argv[1]}.cuda")
wmma, mma = ms.Wmma(ms.float16, (16, 16, 16)), ms.Mma(ms.float16, (16, 16, 16))
wmma_load, mma_load = (ms.Load(ms.float16, fragment=tile.acc()) for tile in (wmma, mma))
wmma_store, mma_store = (ms.Store(ms.float16, fragment=tile.acc()) for tile in (wmma, mma))


def small_matrix(array):
    wmma_store(array[:4], (0, 0), wmma_load(array[:4], (0, 0)) + 1)


def small_shared_matrix(array):
    mma_store(array, (0, 0), mma_load(ms.shared_array((4, 4), ms.uint16), (0, 0)))


def misaligned_in_shared(array):
    at = 0, np.int64(array[0, 0]) + 4
    wmma_store(array, at, wmma_load(ms.shared_array((16, 32), ms.uint16), at))


def odd_pitch(array):
    mma_store(array, (0, 0), mma_store.access_type.fill(1))


def partial_warp(array):
    mma_store(array, (0, 0), mma_load(array, (0, 0)))


case = sys.argv[2]
memory = cuda.mapped_array((16, 34 if case == "odd_pitch" else 32), np.uint16)
memory[:] = 0
try:
    cuda.jit(globals()[case])[4, 48 if case == "partial_warp" else 64](memory)
    cuda.synchronize()
except Exception as error:
    print(
        f"the launch failed, having written {np.count_nonzero(memory)}: {error!r:.80}", flush=True
    )
