"""`mma` and `mma_xor`."""

from __future__ import annotations

import operator
from typing import Any

from ..vector.emit.builder import on_gpu, require
from ..vector.errors import UsageError
from ..vector.operation import operation
from ..vector.scalars import bin1
from . import mma_products, on_cpu, wmma
from .instructions import MMA, WMMA, WMMA_AND_NEEDS, Instruction
from .values import FragmentValue


def _instruction(name: str, *operands: Any) -> Instruction:
    """The oldest row that multiplies these fragments."""
    if [isinstance(x, FragmentValue) and x.type.role for x in operands] != ["a", "b", "acc"]:
        raise UsageError(f"{name} got {operands}, but takes an A, a B and an accumulator.")
    a, b, c = (operand.type for operand in operands)
    shapes = {fragment.wmma and fragment.wmma[0] for fragment in (a, b, c)}
    if len(shapes) > 1 or (a.scalar, a.minor, a.major, b.major) != (b.scalar, b.minor, *c.shape):
        raise UsageError(f"{name} got {operands}, which do not fit: take all from one Wmma or Mma.")
    rows = [row for row in WMMA if row.shape in shapes] if a.wmma else MMA
    row = [row for row in rows if row.stored is a.scalar][-1]
    if c.scalar not in row.accumulators:
        wanted = " or ".join(map(str, row.accumulators))
        raise UsageError(
            f"{name} got an accumulator of {c.scalar}, but sums {row.operand} in {wanted}."
        )
    return row


def _multiply(name: str, a: Any, b: Any, c: Any, xor: bool) -> FragmentValue:
    row = _instruction(name, a, b, c)
    if xor and row.operand is not bin1:
        raise UsageError(f"mma_xor got operands of {row.operand}, but compares bin1: use ms.mma.")
    require(row.needs, f"A product of {row.operand}")
    if not on_gpu():
        combine = operator.xor if xor else operator.mul
        return FragmentValue(c.type, on_cpu.product(a.matrix, b.matrix, c.matrix, combine))
    if not a.type.wmma:
        return FragmentValue(c.type, mma_products.multiply(row.operand, a, b, c, xor))
    if row.operand is bin1 and not xor:
        require(WMMA_AND_NEEDS, "WMMA's product of bin1", "Use ms.Mma, which has it everywhere.")
    return FragmentValue(c.type, wmma.multiply(row, a, b, c, xor))


@operation
def mma(a: Any, b: Any, c: Any) -> FragmentValue:
    """`a @ b + c`, by all the threads of a warp. For bin1 that counts the bits set in both."""
    return _multiply("mma", a, b, c, xor=False)


@operation
def mma_xor(a: Any, b: Any, c: Any) -> FragmentValue:
    """`c` plus the Hamming distance from each row of `a` to each column of `b`."""
    return _multiply("mma_xor", a, b, c, xor=True)
