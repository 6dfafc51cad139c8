"""Whole GEMMs, beside their twins in CUDA C++ and cuBLAS."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from gpu import bound, cpp, example, random_bytes, random_tensor
from harness import Measurement, gpu_seconds

import memspace as ms

TWIN, CUBLAS = "CUDA C++ twin", "cuBLAS"
# (scalar, whether on fragments where `mma_tiles` would serve, m = n, k, goals)
PROBLEMS = [
    (ms.float16, False, 4096, 4096, {TWIN: 0.95, CUBLAS: 0.55}),
    (ms.float16, False, 8192, 8192, {TWIN: 0.95, CUBLAS: 0.55}),
    (ms.float16, True, 4096, 4096, {TWIN: 0.95}),
    (ms.int4, False, 8192, 8192, {TWIN: 8}),
    (ms.bin1, False, 8192, 32768, {TWIN: 2, CUBLAS: 2}),
]


def operands(scalar: Any, n: int, k: int) -> list[torch.Tensor]:
    """a, b, the bias and the result."""
    if scalar is ms.float16:
        return [random_tensor(shape, torch.float16) for shape in ((n, k), (n, k), (n,), (n, n))]
    packed = [random_bytes(n * k * scalar.bits // 8).view(n, -1) for _ in range(2)]
    return [*packed, random_tensor((n,), torch.int32), random_tensor((n, n), torch.int32)]


def cublas(scalar: Any, n: int, k: int) -> Any:
    """It has no int4 and no bin1, so it gets int8, already unpacked."""
    if scalar is ms.float16:
        a, b = operands(scalar, n, k)[:2]
        return partial(torch.mm, a, b.T)
    low, high = scalar.min, scalar.max + 1
    a, b = (torch.randint(low, high, (n, k), dtype=torch.int8, device="cuda") for _ in range(2))
    return partial(torch._int_mm, a, b.T)


def measurements(cuda: Any) -> Iterator[Measurement]:
    gemm = example(cuda, "gemm")
    for scalar, by_warps, n, k, goals in PROBLEMS:
        tiling, arrays = gemm.BY_WARPS if by_warps else gemm.HOPPER[scalar], operands(scalar, n, k)
        expected = torch.zeros_like(arrays[-1])
        twin = "_".join(map(str, (scalar, *tiling.block, *tiling.warp, tiling.stages)))
        launches = {
            "ours": bound(cuda, gemm.gemm, *arrays, scalar, tiling)(),
            "unchecked": bound(cuda, gemm.gemm, *arrays, scalar, tiling, False)(),
            TWIN: cpp("gemm", twin, *arrays[:-1], expected, n, n, k * scalar.bits // 8),
            CUBLAS: cublas(scalar, n, k),
        }
        rates = {name: 2 * n * n * k / gpu_seconds(x, 7) / 1e12 for name, x in launches.items()}
        launches["ours"]()
        torch.testing.assert_close(arrays[-1], expected)
        work, unit = (
            f"{scalar} GEMM{' on fragments' * by_warps}, {n:,}^2 x {k:,}",
            "TFLOP/s" if scalar.is_float else "TOP/s",
        )
        yield Measurement(work, unit, rates.pop("ours"), rates, goals | {"unchecked": 0.9})
