"""The rare paths of a masked call: a misaligned run, and lanes taken one by one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..vector.emit.builder import on_gpu
from ..vector.emit.flow import loop
from ..vector.emit.memory import Pointer, Route, load, store
from ..vector.emit.ptx import instruction
from ..vector.emit.values import Number, Value, as_value, clamp, concat, convert, select
from ..vector.lanes import WORD_BITS, Lanes, word_count
from ..vector.packings import Packing
from ..vector.scalars import Scalar, int32, int64, uint32, uint64
from .rows import Row, bytes_before


def shift_down(words: Value, bits: Number, below_bits: int) -> Value:
    """The words as one number, shifted right by `bits`, which is less than `below_bits`.

    The result is `below_bits` shorter.
    """
    bits, step = as_value(bits, uint32), below_bits // WORD_BITS // 2
    while step:
        words = select((bits & step * WORD_BITS) != 0, words[step:], words[:-step])
        step //= 2
    if on_gpu():
        return instruction("shf.r.wrap.b32", uint32, words[:-1], words[1:], bits)
    bits &= WORD_BITS - 1
    return words[:-1] >> bits | words[1:] << 1 << WORD_BITS - 1 - bits


def load_shifted(start: Pointer, nbytes: int, skipped_bits: Number, route: Route) -> Value:
    """`nbytes` that begin some bits into an aligned access: one more such access, and a shift."""
    words = load(start, nbytes + route.max_bytes, route)
    return shift_down(words, skipped_bits, route.max_bytes * 8)


@dataclass(frozen=True)
class Window:
    """`count` lanes from `first`, which starts a byte, of which `low` to `high` may be touched.

    It is moved a word at a time in a loop, since the edge of an array deserves little code. The
    words rotate through the loop's state: indexing them would spill.
    """

    row: Row
    scalar: Scalar
    packing: Packing
    route: Route
    first: Number
    count: int
    low: Number
    high: Number

    def _mask(self, word: Number) -> Value:
        """The bits of a word that may be touched, in logical order."""

        def below(lane: Number) -> Value:
            bits = clamp(convert(lane, int32) * self.scalar.bits - word * WORD_BITS, 0, WORD_BITS)
            return ((1 << as_value(bits, uint64)) - 1).to(uint32)

        return below(self.high) & ~below(self.low)

    def _units(self, word: Number, mask: Value) -> Iterator[tuple[Pointer, int, int, Value]]:
        """Each access within a word: its place, its bytes, its shift and its part of the mask."""
        nbytes = min(max(self.scalar.bits // 8, 1), 4)
        start = bytes_before(self.first, self.scalar) + convert(word, int64) * 4
        stored_mask = self.packing.to_stored(mask)
        used_bytes = max(-(-self.count * self.scalar.bits // 8), self.packing.group_bytes)
        for offset in range(0, min(used_bytes, 4), nbytes):
            wanted = stored_mask >> offset * 8 & (1 << nbytes * 8) - 1
            yield self.row.byte(start + offset), nbytes, offset * 8, wanted

    def load(self, fill: Lanes) -> Value:
        def load_word(word: Number, words: Value) -> Value:
            mask, loaded = self._mask(word), as_value(0, uint32)
            for pointer, nbytes, shift, wanted in self._units(word, mask):
                loaded |= load(pointer, nbytes, self.route, wanted != 0) << shift
            return _rotate(words, self.packing.to_logical(loaded) & mask | words[0] & ~mask)

        return loop(word_count(self.scalar, self.count), load_word, fill.broadcast(self.count).words)

    def store(self, stored_words: Value) -> None:
        def store_word(word: Number, words: Value) -> Value:
            for pointer, nbytes, shift, wanted in self._units(word, self._mask(word)):
                unit = words[0] >> shift
                if self.scalar.bits < 8:  # a byte that `end` cuts keeps its other bits
                    reading = replace(self.route, hints=())
                    held = load(pointer, 1, reading, (wanted != 0) & (wanted != 0xFF))
                    unit = unit & wanted | held & ~wanted
                store(pointer, unit, nbytes, self.route, wanted != 0)
            return _rotate(words, words[0])

        loop(stored_words.lanes, store_word, stored_words)


def _rotate(words: Value, last: Value) -> Value:
    return concat([words, last], range(1, words.lanes + 1))
