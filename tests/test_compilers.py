"""memspace beside the CUDA compilers and the simulator, as a new process meets them."""

import os
import subprocess
import sys

import numpy as np
from numba import cuda

import memspace as ms

IN_THE_SIMULATOR = """
import numpy as np
from numba import cuda
import memspace as ms

load, store = ms.Load(ms.float16, 8, "global"), ms.Store(ms.float16, 8, "global")
stage, fetch = ms.Store(ms.float16, 8, "shared"), ms.Load(ms.float16, 8, "shared")

@cuda.jit
def swap_halves(x, y):
    i, shared = cuda.threadIdx.x * 8, ms.shared_array(16, ms.float16)
    stage(shared, i, load(x, i))
    cuda.syncthreads()
    store.masked(y, i, fetch(shared, 8 - i) * 2)

x, y = np.arange(16, dtype=np.float16), np.zeros(13, np.float16)
swap_halves[1, 2](x, y)
print(type(swap_halves).__name__, (y == 2 * np.roll(x, 8)[:13]).all())
try:
    swap_halves[1, 2](x[:7], y)
except IndexError as error:
    print(error)
"""


def test_the_simulator_as_users_switch_it_on():
    result = subprocess.run(
        [sys.executable, "-c", IN_THE_SIMULATOR],
        env={**os.environ, "NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert result.stdout.startswith("FakeCUDAKernel True\n"), result.stdout + result.stderr
    assert "are out of bounds" in result.stdout


def test_a_launch_after_inspection(gpu):
    """Numba's own float16 arithmetic is linked in, and inspection's flags must not stay on it."""
    load = ms.Load(ms.float16, 8)
    square = gpu.device(lambda value: value * value)

    def kernel(x, y):
        i = cuda.grid(1)
        y[i] = square(x[i]) + x[i]
        y[i + 4] = load(x, 0)[i]

    x, y = np.arange(8, dtype=np.float16), np.zeros(8, np.float16)
    for arch in ("sm_75", "sm_100"):
        assert ms.inspect(gpu.jit(kernel), "float16[::1], float16[::1]", arch=arch).accesses
    gpu.launch(kernel, 1, 4, x, y)
    assert y.tolist() == [0, 2, 6, 12, 0, 1, 2, 3]
