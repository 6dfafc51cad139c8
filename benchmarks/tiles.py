"""Block policies and tile copies: shifted destinations, transposes and a scan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import triton
import triton.language as tl
from gpu import LIMIT, bound, cpp, example, limit, random_bytes, random_tensor
from harness import GIB, Measurement, gigabytes_per_second

import memspace as ms


@triton.jit
def triton_transpose(source, out, n, side: tl.constexpr):
    rows = tl.program_id(0) * side + tl.arange(0, side)[:, None]
    columns = tl.program_id(1) * side + tl.arange(0, side)[None, :]
    inside = (rows < n) & (columns < n)
    tl.store(
        out + columns * n + rows, tl.load(source + rows * n + columns, mask=inside), mask=inside
    )


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def shifted_destination(cuda: Any, dtype: torch.dtype) -> Measurement:
    config, count = (
        ms.tuned(dtype, "sm_{}{}".format(*torch.cuda.get_device_capability())),
        GIB // dtype.itemsize,
    )
    load, store = ms.BlockLoad(dtype, *config), ms.BlockStore(dtype, *config)

    @cuda.jit
    def copy(source, out):
        first = cuda.blockIdx.x * load.tile_size
        store(out, first, load(source, first))

    source, padded, rates = random_tensor((count,), dtype), random_tensor((count + 16,), dtype), []
    for offset in range(16 // dtype.itemsize):
        out = padded[offset:][:count]
        rates.append(
            gigabytes_per_second(
                2 * GIB, bound(cuda, copy[-(-count // load.tile_size), config.threads], source, out)
            )
        )
        assert torch.equal(source, out)
    peers = limit() | {
        "PyTorch": gigabytes_per_second(2 * GIB, partial(torch.mul, source, 1, out=out))
    }
    return Measurement(
        f"y[k:] = x by BlockStore, {name_of(dtype)}, the worst k",
        "GB/s",
        min(rates),
        peers,
        {LIMIT: 0.95},
    )


def tile_copy(cuda: Any, dtype: torch.dtype, n: int) -> Measurement:
    rows, columns = 32, 512 // dtype.itemsize
    copy = ms.TileCopy(dtype, (rows, columns), 256)

    @cuda.jit
    def round_trip(source, out):
        tile, corner = copy.tile(), (cuda.blockIdx.y * rows, cuda.blockIdx.x * columns)
        copy.load(source, corner, tile)
        copy.store(out, corner, tile)

    source = random_tensor((n, n), dtype)
    out, launch = torch.empty_like(source), round_trip[(-(-n // columns), -(-n // rows)), 256]
    ours = gigabytes_per_second(2 * source.nbytes, bound(cuda, launch, source, out))
    assert torch.equal(out, source)
    return Measurement(
        f"TileCopy there and back, {n:,}^2 of {name_of(dtype)}", "GB/s", ours, limit()
    )


def transpose(cuda: Any, dtype: torch.dtype, n: int, goals: dict[str, float]) -> Measurement:
    source = random_tensor((n, n), dtype)
    out, rate = torch.empty_like(source), partial(gigabytes_per_second, 2 * source.nbytes)
    ours = rate(
        bound(cuda, example(cuda, "transpose").transpose, source, out, getattr(ms, name_of(dtype)))
    )
    assert torch.equal(out, source.T)
    launches = [
        partial(triton_transpose[(-(-n // side),) * 2], source, out, n, side, num_warps=warps)
        for side, warps in ((32, 2), (32, 4), (64, 4), (64, 8), (64, 16), (128, 8), (128, 16))
    ]
    peers = {"Triton": rate(*launches), "PyTorch": rate(partial(out.copy_, source.T))} | limit()
    return Measurement(f"transpose {n:,}^2 of {name_of(dtype)}", "GB/s", ours, peers, goals)


def scan(cuda: Any, mean_length: int) -> Measurement:
    count = 2**28
    keys = (torch.rand(count, device="cuda") < 1 / mean_length).cumsum(0, dtype=torch.int32)
    values, out, expected = (random_tensor((count,), torch.int32) for _ in range(3))
    scratch = random_bytes(cpp("scan", "scan", keys, values, expected, count, 0, 0)())
    rate = partial(gigabytes_per_second, 3 * keys.nbytes)
    cub = rate(cpp("scan", "scan", keys, values, expected, count, scratch, scratch.nbytes))
    states = random_tensor((count // 128,), torch.int32)
    ours = rate(bound(cuda, example(cuda, "scan_by_key").scan_by_key, keys, values, out, states))
    assert torch.equal(out, expected)
    work = f"scan by key, 2^28 int32 pairs, runs of about {mean_length:,}"
    return Measurement(work, "GB/s", ours, {"CUB": cub}, {"CUB": 1})


def measurements(cuda: Any) -> Iterator[Measurement]:
    for dtype in (torch.uint8, torch.float16):
        yield shifted_destination(cuda, dtype)
    for n, dtype in product((16384, 16383), (torch.uint8, torch.float32)):
        yield tile_copy(cuda, dtype, n)
    for n, goals in ((16384, {"Triton": 1}), (16383, {LIMIT: 0.85})):
        for dtype in (torch.uint8, torch.float16, torch.float32):
            yield transpose(cuda, dtype, n, goals)
    for mean_length in (100, 1_000_000):
        yield scan(cuda, mean_length)
