"""What the run-time checks cost where they could hurt: many loads in flight, and data in cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from gpu import bound, random_tensor
from harness import GIB, Measurement, gigabytes_per_second

import memspace as ms

THREADS, LOADS = 256, 8
BLOCK_SCALARS = THREADS * LOADS * 4


def eight_loads(cuda: Any, masked: bool, checked: bool) -> Any:
    load = ms.Load(ms.float32, 4, "global", checked=checked)
    store = ms.Store(ms.float32, 4, "global", checked=checked)

    def kernel(source, out, block_mask):
        start = (cuda.blockIdx.x & block_mask) * BLOCK_SCALARS + cuda.threadIdx.x * 4
        out_mask = block_mask | 1023  # or the blocks would queue to write the same lines
        total = load.access_type.fill(0)
        for k in range(LOADS):
            i = start + k * THREADS * 4
            total += load.masked(source, i) if masked else load(source, i)
        store(out, ((cuda.blockIdx.x & out_mask) * THREADS + cuda.threadIdx.x) * 4, total)

    return cuda.jit(kernel)


def measurements(cuda: Any) -> Iterator[Measurement]:
    source, out = (
        random_tensor((GIB // 4,), torch.float32),
        random_tensor((GIB // 32,), torch.float32),
    )
    blocks = source.numel() // BLOCK_SCALARS
    for place, nbytes, goal in (("memory", GIB, 0.97), ("L2", 1 << 24, 0.9), ("L1", 1 << 15, 0.9)):
        for call, masked in (("exact", False), ("masked", True)):
            block_mask = nbytes // (4 * BLOCK_SCALARS) - 1
            ours, unchecked = (
                gigabytes_per_second(
                    GIB + out.nbytes,
                    bound(
                        cuda,
                        eight_loads(cuda, masked, checked)[blocks, THREADS],
                        source,
                        out,
                        block_mask,
                    ),
                )
                for checked in (True, False)
            )
            work = f"eight loads a thread from {place}, {call}"
            yield Measurement(work, "GB/s", ours, {"unchecked": unchecked}, {"unchecked": goal})
