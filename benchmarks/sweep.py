"""A masked copy over every scalar, width, size and offset, beside CUDA C++ on the same bytes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from gpu import LIMIT, bound, cpp, random_bytes
from harness import GIB, Measurement, gigabytes_per_second

import memspace as ms
from memspace.vector.scalars import SCALARS

THREADS = 256

SIZES = {
    "4 KiB": 1 << 12,
    "1 MiB": 1 << 20,
    "16 MiB": 1 << 24,
    "256 MiB": 1 << 28,
    "4 GiB": 1 << 32,
}


@cache
def copy_kernel(cuda: Any, scalar: ms.Scalar, thread_bytes: int) -> Any:
    lanes = thread_bytes * 8 // scalar.bits
    load, store = ms.Load(scalar, lanes, "global"), ms.Store(scalar, lanes, "global")

    def copy(source, out):
        i = (cuda.blockIdx.x * THREADS + cuda.threadIdx.x) * lanes
        store.masked(out, i, load.masked(source, i))

    return cuda.jit(copy)


def measurements(cuda: Any) -> Iterator[Measurement]:
    sources, outs = (random_bytes(max(SIZES.values()) + 16) for _ in range(2))

    def rate(
        nbytes: int, scalar: Any = ms.uint8, thread_bytes: int = 16, starts: Any = (0, 0)
    ) -> float:
        holder = getattr(torch, scalar.dtype.name)
        source, out = sources[starts[0] :][:nbytes], outs[starts[1] :][:nbytes].zero_()
        kernel = copy_kernel(cuda, scalar, thread_bytes)[
            -(-nbytes // (THREADS * thread_bytes)), THREADS
        ]
        ours = gigabytes_per_second(
            2 * nbytes, bound(cuda, kernel, source.view(holder), out.view(holder))
        )
        assert torch.equal(out, source)
        return ours

    @cache
    def peer(nbytes: int) -> dict[str, float]:
        launches = (cpp("copy", "copy", sources, outs, nbytes // 16, n) for n in (128, 256))
        return {LIMIT: gigabytes_per_second(2 * nbytes, *launches)}

    rates = {scalar: rate(GIB, scalar) for scalar in SCALARS.values()}
    slowest = min(rates, key=rates.get)
    work = f"1 GiB, the slowest of {len(rates)} scalars ({slowest})"
    yield Measurement(work, "GB/s", rates[slowest], peer(GIB), {LIMIT: 0.98})
    for width in (1, 2, 4, 8, 16, 32, 64):
        ours = rate(GIB, thread_bytes=width)
        yield Measurement(f"1 GiB, {width} B a thread", "GB/s", ours, peer(GIB))
    for name, nbytes in SIZES.items():
        yield Measurement(name, "GB/s", rate(nbytes), peer(nbytes))
        ours = rate(nbytes - 5, starts=(3, 0))
        yield Measurement(f"{name} less 5 B, from offset 3", "GB/s", ours, peer(nbytes))
    yield Measurement("1 GiB, to offset 3", "GB/s", rate(GIB, starts=(0, 3)), peer(GIB))
