"""Shifting a run of words as one number, by an amount that is known only when running."""

from __future__ import annotations

from ..scalars import uint32
from .builder import on_gpu
from .ptx import instruction
from .values import Number, Value, as_value, select


def shift_down(words: Value, bits: Number, below_bits: int) -> Value:
    """The words as one number, shifted right by `bits`, which is less than `below_bits`.

    The result is `below_bits` shorter.
    """
    bits, step = as_value(bits, uint32), below_bits // uint32.bits // 2
    while step:
        mask = step * uint32.bits
        # LLVM would make three instructions of this test, which needs one.
        bit = instruction("and.b32", uint32, bits, mask) if on_gpu() else bits & mask
        words = select(bit != 0, words[step:], words[:-step])
        step //= 2
    if on_gpu():
        return instruction("shf.r.wrap.b32", uint32, words[:-1], words[1:], bits)
    bits &= uint32.bits - 1
    return words[:-1] >> bits | words[1:] << 1 << uint32.bits - 1 - bits
