"""Kernels and hand-written PTX that the inspection tests share."""

import importlib
import inspect
import math
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"
CUDA_MODULES = {"numba-cuda": "numba.cuda", "numba-cuda-mlir": "numba_cuda_mlir.cuda"}
each_compiler = pytest.mark.parametrize("compiler", CUDA_MODULES)


def cuda_of(compiler):
    pytest.importorskip(compiler.replace("-", "_"))
    cuda = importlib.import_module(CUDA_MODULES[compiler])
    if "simulator" in cuda.jit.__module__:
        pytest.skip("the simulator compiles nothing")
    return cuda


def line_of(function, text):
    rows, first = inspect.getsourcelines(getattr(function, "py_func", function))
    (number,) = [first + k for k, row in enumerate(rows) if text in row]
    return number


def ptx_kernel(body, arch="sm_90", directives=""):
    """%x and %y hold the two parameters, %s the address of a shared tile, %t the thread."""
    return f""".version 8.8
.target {arch}
.address_size 64
.visible .entry k(.param .u64 x, .param .u64 y) {directives}
{{
    .reg .b64 %x, %y, %a<4>;
    .reg .b32 %s, %t, %r<80>;
    .reg .pred %p;
    .shared .align 128 .b8 tile[2048];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mov.u32 %s, tile;
    mov.u32 %t, %tid.x;
    setp.eq.u32 %p, %t, 0;
    {body}
    ret;
}}
"""


WIDE_COPY = ptx_kernel("""
    ld.global.nc.v4.b32 {%r0, %r1, %r2, %r3}, [%x];
    st.global.v4.b32 [%y], {%r0, %r1, %r2, %r3};""")
SPILLING = ptx_kernel(
    "".join(f"ld.volatile.global.b32 %r{k}, [%x+{4 * k}];\n" for k in range(60))
    + "".join(f"st.volatile.global.b32 [%y+{4 * k}], %r{59 - k};\n" for k in range(60)),
    directives=".maxnreg 24",
)


def everyday_kernels(cuda):
    """By name, a function and its signature: what Numba users write, with no policy."""

    @cuda.jit(device=True)
    def squared(values, i):
        return values[i] * values[i]

    def norm(x, y, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = math.sqrt(squared(x, i) + squared(y, i))

    def matmul(a, b, c):
        tile_a = cuda.shared.array((8, 8), np.float32)
        tile_b = cuda.shared.array((8, 8), np.float32)
        col, row = cuda.grid(2)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        total = np.float32(0)
        for step in range(cuda.gridDim.x):
            tile_a[ty, tx] = a[row, step * 8 + tx]
            tile_b[ty, tx] = b[step * 8 + ty, col]
            cuda.syncthreads()
            for k in range(8):
                total += tile_a[ty, k] * tile_b[k, tx]
            cuda.syncthreads()
        c[row, col] = total

    def histogram(pixels, bins):
        mine = cuda.shared.array(256, np.int32)
        mine[cuda.threadIdx.x] = 0
        cuda.syncthreads()
        cuda.atomic.add(mine, pixels[cuda.grid(1)], 1)
        cuda.syncthreads()
        cuda.atomic.add(bins, cuda.threadIdx.x, mine[cuda.threadIdx.x])

    def pick(x, which, out):
        window = cuda.local.array(9, np.float64)
        i = cuda.grid(1)
        for k in range(9):
            window[k] = x[i + k]
        out[i] = window[which[i]]

    def rotate(z, angle):
        z[cuda.grid(1)] *= angle

    return {
        "norm": (norm, "float32[::1], float16[:], float64[::1]"),
        "matmul": (matmul, "float32[:, ::1], float32[:, ::1], float32[:, ::1]"),
        "histogram": (histogram, "uint8[::1], int32[::1]"),
        "pick": (pick, "float64[::1], int16[::1], float64[::1]"),
        "rotate": (rotate, "complex64[::1], complex64"),
    }
