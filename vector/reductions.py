"""Reductions, each in one fixed order on every target."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from .arithmetic import extreme, shared_type
from .conversions import read, widen
from .emit.builder import on_gpu
from .emit.ptx import instruction
from .emit.values import Value, concat, constant
from .errors import UsageError
from .lanes import Lanes, repeated
from .scalars import bin1, int32, uint32, uint64

# `dot` fuses runs of this many products, and adds the runs as `sum` does.
_CHAIN_LANES = 8


def fold(numbers: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine the first half with the second until one is left. An odd last lane waits."""
    while half := numbers.lanes // 2:
        pairs = combine(numbers[:half], numbers[half : 2 * half])
        numbers = concat([pairs, numbers[-1]]) if numbers.lanes % 2 else pairs
    return numbers


def popcount(lanes: Lanes) -> Value:
    words = lanes.words if on_gpu() else lanes.words.padded(2).view(uint64)
    return fold(words.intrinsic("ctpop"), operator.add).to(int32)


def _has_packed_dot(lanes: Lanes) -> bool:
    return on_gpu() and lanes.scalar.bits in (4, 8) and not lanes.scalar.is_float


def _packed_dot(lanes: Lanes, others: Value) -> Value:
    """Four products an instruction. A nibble is multiplied in the top half of a byte."""
    scalar, words, scale_bits = lanes.scalar, lanes.words, 0
    if scalar.bits == 4:
        words, others = (concat([x << 4, x]) & repeated(0xF0, 8) for x in (words, others))
        scale_bits = 8
    sign = "s32" if scalar.is_signed else "u32"
    total = constant(scalar.accumulator, 0)
    for k in range(words.lanes):
        total = instruction(f"dp4a.{sign}.{sign}", total.scalar, words[k], others[k], total)
    return total >> scale_bits


def total(lanes: Lanes) -> Value:
    if lanes.scalar is bin1:
        return popcount(lanes).to(uint32)
    if _has_packed_dot(lanes):
        ones = constant(uint32, repeated(1, lanes.scalar.bits), lanes.words.lanes)
        return _packed_dot(lanes, ones)
    return fold(widen(lanes), operator.add)


def extremum(name: str, lanes: Lanes) -> Value:
    return fold(read(lanes), partial(extreme, name))


def dot(left: Lanes, right: Lanes) -> Value:
    if not isinstance(left, Lanes) or not isinstance(right, Lanes):
        raise UsageError("dot takes two vectors: to scale one by a number, use (v * x).sum().")
    scalar = shared_type("dot", (left, right)).scalar
    if scalar is bin1:
        return total(left.with_words(left.words & right.words))
    if _has_packed_dot(left):
        return _packed_dot(left, right.words)
    a, b = widen(left), widen(right)
    if not scalar.is_float:
        return fold(a * b, operator.add)
    chains = -(-left.count // _CHAIN_LANES)
    sums = a[:chains] * b[:chains]
    for start in range(chains, left.count, chains):
        step = slice(start, start + chains)
        fused = a[step].intrinsic("fma", b[step], sums[: len(a[step])])
        sums = fused if fused.lanes == chains else concat([fused, sums[fused.lanes :]])
    return fold(sums, operator.add)
