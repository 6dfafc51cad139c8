"""Halves float16 numbers 16 bytes at a time: on the GPU where there is one, else on the CPU."""

import numba
import numpy as np

import memspace as ms

load = ms.Load(ms.float16, 8, ms.MemorySpace.GLOBAL)  # 8 scalars: 16 bytes
store = ms.Store(ms.float16, 8, ms.MemorySpace.GLOBAL)

compiler = ms.usable_compiler()  # "numba-cuda", "numba-cuda-mlir" or None
if compiler == "numba-cuda":
    from numba import cuda
elif compiler == "numba-cuda-mlir":
    from numba_cuda_mlir import cuda


def halve_on_gpu(x, y):
    i = cuda.grid(1) * load.access_size
    store.masked(y, i, load.masked(x, i) * 0.5)  # any length, any slice


def halve_on_cpu(x, y):
    for i in range(0, len(x), load.access_size):
        store.masked(y, i, load.masked(x, i) * 0.5)


def main():
    x = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
    y = np.zeros_like(x)
    if compiler and cuda.is_available():
        place, threads = "GPU", 256
        blocks = -(-len(x) // (threads * load.access_size))
        on_device = cuda.to_device(y)
        cuda.jit(halve_on_gpu)[blocks, threads](cuda.to_device(x), on_device)
        on_device.copy_to_host(y)
    else:
        place = "CPU"
        numba.njit(halve_on_cpu)(load.view(x), store.view(y))  # njit takes float16 as its bits
    np.testing.assert_array_equal(y, x * np.float16(0.5))
    print(f"Halved {len(x):,} numbers on the {place}, and NumPy agrees.\n")

    if compiler:
        print(ms.inspect(halve_on_gpu, "float16[::1], float16[::1]", arch="sm_90"))  # needs no GPU
    else:
        print(ms.inspect(halve_on_cpu, "uint16[::1], uint16[::1]", arch="cpu"))


if __name__ == "__main__":
    main()
