"""Copies, scalings and shifted copies against the memory's limit, under either compiler."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from gpu import LIMIT, bound, limit, random_tensor
from harness import GIB, Measurement, gigabytes_per_second

import memspace as ms

THREADS = 256
DTYPES = (torch.uint8, torch.float16, torch.float32)


@triton.jit
def triton_scale(source, out, count, factor: tl.constexpr, block: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(out + i, tl.load(source + i, mask=i < count) * factor, mask=i < count)


def triton_rate(source: torch.Tensor, out: torch.Tensor, factor: int) -> float:
    count = source.numel()
    launches = [
        partial(triton_scale[(-(-count // block),)], source, out, count, factor, block, num_warps=4)
        for block in (2048 // source.itemsize, 8192 // source.itemsize)
    ]
    return gigabytes_per_second(2 * source.nbytes, *launches)


def our_launch(
    cuda: Any, source: Any, out: Any, factor: int, masked: bool, checked: bool = True
) -> Any:
    load = ms.Load(source.dtype, space="global", checked=checked)
    store = ms.Store(source.dtype, space="global", checked=checked)

    def exact(source, out):
        i = cuda.grid(1) * load.access_size
        store(out, i, load(source, i) if factor == 1 else load(source, i) * factor)

    def forgiving(source, out):
        i = cuda.grid(1) * load.access_size
        vector = load.masked(source, i)
        store.masked(out, i, vector if factor == 1 else vector * factor)

    blocks = -(-source.numel() // (THREADS * load.access_size))
    launch = bound(cuda, cuda.jit(forgiving if masked else exact)[blocks, THREADS], source, out)
    out.zero_()
    launch()
    assert torch.equal(out, source * factor)
    return launch


def numba_rates(cuda: Any, source: torch.Tensor, out: torch.Tensor) -> dict[str, float]:
    """A copy without policies: as one writes it first, unrolled, and by the compiler's vectors."""
    lanes = 16 // source.itemsize

    def plain(source, out):
        i = cuda.grid(1)
        out[i] = source[i]

    def unrolled(each: int) -> tuple[Any, int]:
        held_type = np.dtype(str(source.dtype).removeprefix("torch."))

        def kernel(source, out):
            i = np.uint64(cuda.blockIdx.x * (each * THREADS) + cuda.threadIdx.x)
            held = cuda.local.array(each, held_type)  # it becomes registers
            for k in range(each):
                held[k] = source[i + np.uint64(k * THREADS)]
            for k in range(each):
                out[i + np.uint64(k * THREADS)] = held[k]

        return kernel, each

    def vectors(source, out):
        i = cuda.grid(1) * lanes
        cuda.vector.store(out, i, cuda.vector.load(source, i, lanes, alignment=16), alignment=16)

    def launch(kernel: Any, each: int) -> Any:
        return bound(
            cuda, cuda.jit(kernel)[source.numel() // (THREADS * each), THREADS], source, out
        )

    kernels = {"plain Numba": [(plain, 1)], "unrolled Numba": [unrolled(n) for n in (4, 8, 16)]}
    if hasattr(cuda, "vector"):
        kernels["cuda.vector"] = [(vectors, lanes)]
    return {
        name: gigabytes_per_second(2 * source.nbytes, *starmap(launch, forms))
        for name, forms in kernels.items()
    }


def measurements(cuda: Any) -> Iterator[Measurement]:
    for dtype in DTYPES:
        name, count = str(dtype).removeprefix("torch."), GIB // dtype.itemsize
        padded, out = random_tensor((count + 16,), dtype), random_tensor((count,), dtype)
        source = padded[:count]
        for work, factor in (("copy", 1), ("scale", 3)):
            peers = limit() | {"Triton": triton_rate(source, out, factor)}
            peers |= numba_rates(cuda, source, out) if factor == 1 else {}
            for call, masked in (("exact", False), ("masked", True)):
                ours, unchecked = (
                    gigabytes_per_second(
                        2 * GIB, our_launch(cuda, source, out, factor, masked, checked)
                    )
                    for checked in (True, False)
                )
                yield Measurement(
                    f"{work} 1 GiB of {name}, {call}",
                    "GB/s",
                    ours,
                    peers | {"unchecked": unchecked},
                    {LIMIT: 0.98, "unchecked": 0.97},
                )
        shifted = [padded[offset:][:count] for offset in range(1, 16 // dtype.itemsize)]
        worst = min(
            gigabytes_per_second(2 * GIB, our_launch(cuda, x, out, 1, True)) for x in shifted
        )
        peers = limit() | {
            "Triton": triton_rate(shifted[0], out, 1),
            "PyTorch": gigabytes_per_second(2 * GIB, partial(torch.mul, shifted[0], 1, out=out)),
        }
        yield Measurement(f"y = x[k:], {name}, the worst k", "GB/s", worst, peers, {LIMIT: 0.95})
