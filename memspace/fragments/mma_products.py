"""Products by `mma.sync`, each in the fastest exact form that the architecture has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..vector.conversions import astype
from ..vector.emit.builder import builder, on_gpu
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Value, concat, constant
from ..vector.lanes import Lanes, repeated, sign_extended
from ..vector.scalars import Scalar, bin1, float16, int4, int8, uint4, uint8, uint32
from .instructions import MMA, NATIVE_SMS
from .values import CELL_MAJOR, FragmentValue
from .wmma import register_type

# A thread's registers for each band of 8 rows of a matrix.
Bands = Sequence[Value]


def _is_native(operation: str) -> bool:
    arch = builder().arch
    return arch is not None and arch.sm in NATIVE_SMS[operation]


def _bands(value: FragmentValue) -> Bands:
    registers = value.payload.view(register_type(value.type.scalar, value.type.role))
    each = registers.lanes * CELL_MAJOR // value.type.major
    return [registers[k : k + each] for k in range(0, registers.lanes, each)]


def _accumulate(
    operand: Scalar, a: Bands, b: Bands, c: Bands, sums: Scalar, suffix: str = ""
) -> Bands:
    row = next(row for row in MMA if row.operand is operand and on_gpu(row.needs))
    name = f"mma.sync.aligned.{row.shape_name}.row.col.{row.types(sums)}{suffix}"
    text = name + " {{{out}}}, {{{0}}}, {{{1}}}, {{{2}}};"
    bands, cells = row.shape[0] // CELL_MAJOR, row.shape[2] * operand.bits // (4 * a[0].scalar.bits)
    width = c[0].lanes // len(b)
    totals = [[band[j * width : (j + 1) * width] for j in range(len(b))] for band in c]
    for k in range(0, a[0].lanes, cells):
        for i in range(0, len(a), bands):
            left = concat([a[i + x][k + y] for y in range(cells) for x in range(bands)])
            # Back and forth, so that each instruction shares an operand with the one before.
            for j in range(len(b))[:: -1 if i // bands % 2 else 1]:
                old = concat([totals[i + x][j] for x in range(bands)])
                new = ptx(text, left, b[j][k : k + cells], old, result=old.scalar, lanes=old.lanes)
                for x in range(bands):
                    totals[i + x][j] = new[x * width : (x + 1) * width]
    return [concat(band) for band in totals]


def _fields(words: Value, bits: int) -> list[Value]:
    """Each field of every byte, as bytes. This shuffles k, but for A and for B alike."""
    return [words >> shift & repeated((1 << bits) - 1, 8) for shift in range(0, 8, bits)]


def _signed_nibbles(words: Value) -> list[Value]:
    return [sign_extended(x) for x in _fields(words, 4)]


def _widened(
    widen: Callable[[Value], list[Value]],
    operand: Scalar,
    a: Bands,
    b: Bands,
    c: Bands,
    sums: Scalar,
) -> Bands:
    """The product in a wider type. Each operand register is widened once, two at a time."""
    for k in range(0, a[0].lanes, 2):
        left, right = ([concat(widen(band[k : k + 2])) for band in bands] for bands in (a, b))
        c = _accumulate(operand, left, right, c, sums)
    return c


def _and_counts(a: Bands, b: Bands, c: Bands, sums: Scalar) -> Bands:
    if _is_native("and"):
        return _accumulate(bin1, a, b, c, sums, ".and.popc")
    return _widened(lambda words: _fields(words, 1), uint8, a, b, c, sums)


def _xor_counts(a: Bands, b: Bands, c: Bands, sums: Scalar) -> Bands:
    """popc(a ^ b) is popc(a) + popc(b) - 2 popc(a & b), and popc(a) is popc(a & ones)."""
    if _is_native("xor"):
        return _accumulate(bin1, a, b, c, sums, ".xor.popc")
    ones = constant(uint32, -1, a[0].lanes)

    def counts(left: Bands, right: Bands) -> Bands:
        return _and_counts(left, right, [constant(uint32, 0, 2 * len(right))] * len(left), sums)

    in_a, in_b, in_both = counts(a, [ones]), counts([ones] * 2, b)[0], counts(a, b)
    return [old + own[0] + in_b - 2 * both for old, own, both in zip(c, in_a, in_both, strict=True)]


def multiply(
    operand: Scalar, a: FragmentValue, b: FragmentValue, c: FragmentValue, xor: bool
) -> Value:
    operands = _bands(a), _bands(b), _bands(c), c.type.scalar
    if operand is bin1:
        result = (_xor_counts if xor else _and_counts)(*operands)
    elif operand is int4 and not _is_native("4-bit"):
        result = _widened(_signed_nibbles, int8, *operands)
    elif operand is uint4 and not _is_native("4-bit"):
        result = _widened(lambda words: _fields(words, 4), uint8, *operands)
    elif operand.is_float and operand.bits == 8 and not _is_native("fp8"):

        def halves(words: Value) -> list[Value]:
            return [astype(Lanes(operand, 4 * words.lanes, words), float16).words]

        result = _widened(halves, float16, *operands)
    else:
        result = _accumulate(operand, *operands)
    return concat(result).view(uint32)
