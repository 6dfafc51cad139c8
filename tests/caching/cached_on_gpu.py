"""Launches a cached kernel, or only compiles it for a pretend device. Prints if it was cached."""

import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np

package, device = sys.argv[1:]
if device == "real":  # the other case has the other order of imports
    importlib.import_module(f"{package}.cuda")

import memspace as ms  # noqa: E402

cuda = importlib.import_module(f"{package}.cuda")
load, store = ms.Load(ms.float32, 4), ms.Store(ms.float32, 4)


@cuda.jit(cache=True)
def double(x, y):
    i = cuda.grid(1) * 4
    store.masked(y, i, load.masked(x, i) * 2)


def pretend_for_numba_cuda():
    from numba.cuda import codegen, dispatcher, types

    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    dispatcher._Kernel.bind = lambda kernel: kernel.library.get_cubin()
    codegen.CUDACodeLibrary._ensure_cc = lambda library, cc: (8, 0)
    codegen.JITCUDACodegen.magic_tuple = lambda codegen: ()
    return types


def pretend_for_mlir():
    from numba_cuda_mlir import linker, tools, types

    def capability(as_type=str):
        return (8, 0) if as_type is tuple else "sm_80"

    tools.get_gpu_compute_capability = linker.get_gpu_compute_capability = capability
    return types


if device == "real":
    x = np.arange(101, dtype=np.float32)
    y = cuda.to_device(np.zeros_like(x))
    double[1, 32](cuda.to_device(x), y)
    np.testing.assert_array_equal(y.copy_to_host(), 2 * x)
else:
    array = (pretend_for_numba_cuda if package == "numba" else pretend_for_mlir)().float32[::1]
    double.compile((array, array))
print(json.dumps({"double": any(double.stats.cache_hits.values())}))
