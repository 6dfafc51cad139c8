"""The examples that compute on vectors, beside Triton and PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import torch
import triton
import triton.language as tl
from gpu import LIMIT, bound, example, limit, random_bytes, random_tensor
from harness import Measurement, gigabytes_per_second


@triton.jit
def triton_dequantize(packed, scales, out, groups: tl.constexpr):
    group = tl.program_id(0).to(tl.int64) * groups + tl.arange(0, groups)[:, None]
    pairs = tl.load(packed + group * 64 + tl.arange(0, 64)[None, :])
    codes = tl.interleave((pairs << 4) >> 4, pairs >> 4).to(tl.float16)
    tl.store(out + group * 128 + tl.arange(0, 128)[None, :], codes * tl.load(scales + group))


@triton.jit
def triton_rmsnorm(x, weight, out, length, block: tl.constexpr):
    start, columns = tl.program_id(0).to(tl.int64) * length, tl.arange(0, block)
    values = tl.load(x + start + columns, mask=columns < length, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / length + 1e-6)
    weights = tl.load(weight + columns, mask=columns < length).to(tl.float32)
    tl.store(out + start + columns, values * scale * weights, mask=columns < length)


def dequantize(cuda: Any) -> Measurement:
    count = 2**29
    packed, scales = (
        random_bytes(count // 2).view(torch.int8),
        random_tensor((count // 128,), torch.float16),
    )
    out, expected = (torch.empty(count, dtype=torch.float16, device="cuda") for _ in range(2))
    rate = partial(gigabytes_per_second, packed.nbytes + scales.nbytes + out.nbytes)
    peers = [
        partial(
            triton_dequantize[(count // 128 // groups,)],
            packed,
            scales,
            expected,
            groups,
            num_warps=warps,
        )
        for groups, warps in ((8, 4), (16, 4), (32, 4), (32, 8), (64, 8))
    ]
    ours = rate(bound(cuda, example(cuda, "dequantize_int4").dequantize, packed, scales, out))
    result = Measurement(
        "int4 to float16, 2^29 values", "GB/s", ours, {"Triton": rate(*peers)}, {"Triton": 1}
    )
    assert torch.equal(out, expected)
    return result


def gemv_problem(n: int = 28672, k: int = 8192) -> tuple[Any, ...]:
    codes, groups = (
        random_bytes(n * k // 2).view(n, -1),
        random_tensor((n, k // 64), torch.bfloat16),
    )
    return codes, groups, random_tensor((k,), torch.bfloat16), random_tensor((n,), torch.bfloat16)


def in_turn(launches: list[Any]) -> Any:
    """The weights are only twice the size of the cache, so several sets take turns."""
    turns = cycle(launches)
    return lambda: next(turns)()


def gemv(cuda: Any) -> Measurement:
    problems, ours, theirs = [gemv_problem() for _ in range(4)], [], []
    for codes, groups, x, y in problems:
        ours.append(bound(cuda, example(cuda, "gemv_int4").gemv, codes, groups, x, y))
        shuffled = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
        by_group = groups.view(len(y), -1, 2).transpose(0, 1).contiguous()
        theirs.append(partial(torch._weight_int4pack_mm, x[None], shuffled, 128, by_group))
    rate = partial(gigabytes_per_second, sum(array.nbytes for array in problems[0]))
    peers = {"PyTorch": rate(in_turn(theirs))} | limit()
    result = Measurement(
        "int4 x bfloat16 GEMV, 28,672 x 8,192", "GB/s", rate(in_turn(ours)), peers, {"PyTorch": 1.7}
    )
    y, expected = problems[0][-1].float(), theirs[0]()[0].float()
    assert (y - expected).norm() < 0.01 * expected.norm()
    return result


def rmsnorm(cuda: Any, length: int, goals: dict[str, float]) -> Measurement:
    x, weight = (
        random_tensor((65536, length), torch.bfloat16),
        random_tensor((length,), torch.bfloat16),
    )
    out, expected = torch.empty_like(x), torch.empty_like(x)
    rate, block = partial(gigabytes_per_second, 2 * x.nbytes), triton.next_power_of_2(length)
    launches = [
        partial(triton_rmsnorm[(len(x),)], x, weight, expected, length, block, num_warps=warps)
        for warps in (4, 8, 16)
    ]
    peers = {
        "Triton": rate(*launches),
        "PyTorch": rate(partial(torch.rms_norm, x, (length,), weight, 1e-6)),
    }
    ours = rate(bound(cuda, example(cuda, "rmsnorm").rmsnorm, x, weight, out))
    torch.testing.assert_close(out, expected)
    return Measurement(f"RMSNorm, 65,536 rows of {length:,}", "GB/s", ours, peers | limit(), goals)


def measurements(cuda: Any) -> Iterator[Measurement]:
    yield dequantize(cuda)
    yield gemv(cuda)
    yield rmsnorm(cuda, 4096, {"Triton": 1})
    yield rmsnorm(cuda, 4097, {LIMIT: 0.9})
