"""Lanes packed in 32-bit words, and how they are taken out, put back and rearranged."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from .emit.builder import builder, on_gpu
from .emit.ptx import permute_bytes, pick_word, replace_word
from .emit.values import Number, Value, as_value, concat, constant, interleave, select
from .scalars import Scalar, bin1, boolean, int4, int8, uint8, uint16, uint32

WORD_BITS = 32


def word_count(scalar: Scalar, lanes: int) -> int:
    return -(-lanes * scalar.bits // WORD_BITS)


def repeated(pattern: int, bits: int) -> int:
    """A word with `pattern` in each field of `bits`."""
    return sum(pattern << shift for shift in range(0, WORD_BITS, bits))


def sign_extended(nibbles: Value) -> Value:
    """Words with an int4 in the low half of each byte, as words of int8."""
    return nibbles + (nibbles & repeated(0x8, 8)) * (0xF0 // 0x8)


@dataclass(frozen=True, eq=False)
class Lanes:
    """`count` scalars, kept in the form in which they were made: as words, or as a code each."""

    scalar: Scalar
    count: int
    _words: Value | None = None
    _codes: Value | None = None

    @classmethod
    def of_words(cls, scalar: Scalar, count: int, words: Value) -> Lanes:
        """The words may be too many, and hold anything past the last lane: that is cleared."""
        words = words[: word_count(scalar, count)]
        if last_bits := count * scalar.bits % WORD_BITS:
            words &= constant(uint32, [-1] * (words.lanes - 1) + [(1 << last_bits) - 1])
        return cls(scalar, count, _words=words)

    @classmethod
    def of_codes(cls, scalar: Scalar, codes: Value) -> Lanes:
        """From integers whose low bits are those of each lane."""
        codes = codes.to(scalar.code)
        return cls(scalar, codes.lanes, _codes=codes & _low_bits(scalar))

    @classmethod
    def of(cls, numbers: Value) -> Lanes:
        """From machine numbers. Conditions become bin1."""
        if numbers.scalar is boolean:
            return cls.of_codes(bin1, numbers)
        return cls(numbers.scalar, numbers.lanes, _codes=numbers.view(numbers.scalar.code))

    @property
    def words(self) -> Value:
        if self._words is not None:
            return self._words
        bits, codes = self.scalar.bits, self.codes.padded(max(WORD_BITS // self.scalar.bits, 1))
        if bits == 1:
            return (codes != 0).view(uint32)
        if bits == 4 and builder().simd and not builder().permutes_bytes:
            pairs = codes.view(uint16)  # most SIMD narrows lanes faster than it picks bytes
            codes = (pairs | pairs >> 4).to(uint8)
        elif bits == 4:
            codes = codes[::2] | codes[1::2] << 4
        return codes.view(uint32)

    @property
    def codes(self) -> Value:
        """Each lane's bits, in an unsigned integer of 8 bits or more."""
        if self._codes is not None:
            return self._codes
        bits, words = self.scalar.bits, self.words
        if bits >= 8:
            return words.view(self.scalar.code)[: self.count]
        if not builder().simd:
            places = (divmod(k * bits, WORD_BITS) for k in range(self.count))
            fields = [words[word] >> shift & _low_bits(self.scalar) for word, shift in places]
            return concat(fields).to(uint8)
        if bits == 1:  # without AVX-512, LLVM widens a long vector of bits one at a time
            holders = words.view(uint8).take(k // 8 for k in range(self.count))
            masks = constant(uint8, [1 << k % 8 for k in range(self.count)])
            return ((holders & masks) != 0).to(uint8)
        pairs = words.view(uint8)
        return interleave([pairs & 0xF, pairs >> 4])[: self.count]

    @property
    def integers(self) -> Value:
        """Integer lanes as numbers of 8 bits or more."""
        if self.scalar is int4 and self._words is not None and builder().simd:
            pairs = self._words.view(int8)
            return interleave([pairs << 4 >> 4, pairs >> 4])[: self.count]
        if self.scalar.is_signed and self.scalar.bits < 8:
            return ((self.codes ^ self.scalar.sign_bit) - self.scalar.sign_bit).to(self.scalar.lane)
        return self.codes.view(self.scalar.lane)

    def with_words(self, words: Value) -> Lanes:
        return Lanes.of_words(self.scalar, self.count, words)

    def get(self, lane: Number) -> Lanes:
        """One lane. A run-time number picks it by selects, since indexing would spill."""
        units = self._units()
        index, shift = self._locate(lane)
        if isinstance(index, int):
            unit = units[index]
        elif _selects_in_ptx(units):
            unit = pick_word(units, index)
        else:
            unit = units.padded(1 << (units.lanes - 1).bit_length())
            while half := unit.lanes // 2:
                unit = select((index & half) != 0, unit[half:], unit[:half])
        return Lanes.of_codes(self.scalar, unit >> shift)

    def replace(self, lane: Number, new: Lanes) -> Lanes:
        units = self._units()
        index, shift = self._locate(lane)
        field = as_value((1 << self.scalar.bits) - 1, units.scalar) << shift
        bits = new.codes.to(units.scalar) << shift
        if isinstance(index, int):
            picks = [units.lanes if k == index else k for k in range(units.lanes)]
            return self.with_words(
                concat([units, units[index] & ~field | bits], picks).view(uint32)
            )
        if _selects_in_ptx(units):
            kept = pick_word(units, index) & ~field if self.scalar.bits < WORD_BITS else 0
            return self.with_words(replace_word(units, index, bits | kept))
        is_here = constant(uint32, range(units.lanes)) == index
        return self.with_words(select(is_here, units & ~field | bits, units).view(uint32))

    def _units(self) -> Value:
        """Registers that each hold whole lanes."""
        return self.codes if self.scalar.bits > WORD_BITS else self.words

    def _locate(self, lane: Number) -> tuple[Number, Number]:
        """The unit that holds a lane, and the lane's first bit in it."""
        lane = lane if isinstance(lane, int) else lane.to(uint32)
        if self.scalar.bits >= WORD_BITS:
            return lane, 0
        per_word = WORD_BITS // self.scalar.bits
        return lane // per_word, lane % per_word * self.scalar.bits

    def broadcast(self, count: int) -> Lanes:
        """A single lane, repeated."""
        scalar = self.scalar
        if scalar.bits >= WORD_BITS or (builder().simd and scalar.bits >= 8):
            return Lanes.of_codes(scalar, self.codes.broadcast(count))
        word = self.codes.to(uint32) * repeated(1, scalar.bits)
        return Lanes.of_words(scalar, count, word.broadcast(word_count(scalar, count)))


def _selects_in_ptx(units: Value) -> bool:
    """Many selects make a loop over the lanes look too big to unroll. One statement does not, and
    the assembler folds it once the lane is a constant."""
    return on_gpu() and units.scalar is uint32 and units.lanes > 4


def _low_bits(scalar: Scalar) -> int:
    return (1 << scalar.bits) - 1 if scalar.bits < 8 else -1


def gather(parts: Sequence[Lanes], picks: Sequence[int] | None = None) -> Lanes:
    """The parts end to end, or the lanes of that which `picks` names."""
    scalar = parts[0].scalar
    starts = [0]
    for part in parts:
        starts.append(starts[-1] + word_count(scalar, part.count) * WORD_BITS)
    bit_places = [
        start + k * scalar.bits
        for start, part in zip(starts, parts, strict=False)
        for k in range(part.count)
    ]
    bit_places = bit_places if picks is None else [bit_places[pick] for pick in picks]
    count = len(bit_places)
    is_packed = any(part._words is not None for part in parts)
    if is_packed and (sources := _whole_units(bit_places, scalar.bits, WORD_BITS)):
        return Lanes.of_words(scalar, count, concat([part.words for part in parts], sources))
    if is_packed and (sources := _whole_units(bit_places, scalar.bits, 8)):
        words = concat([part.words for part in parts])
        if on_gpu():
            return Lanes.of_words(scalar, count, permute_bytes(words, sources))
        return Lanes.of_words(scalar, count, words.view(uint8).take(sources).padded(4).view(uint32))
    return Lanes.of_codes(scalar, concat([part.codes for part in parts], picks))


def _whole_units(bit_places: Sequence[int], lane_bits: int, unit_bits: int) -> list[int] | None:
    """The source of each unit of the result, if lanes that share a unit move together."""
    if lane_bits >= unit_bits:
        steps = range(lane_bits // unit_bits)
        return [place // unit_bits + step for place in bit_places for step in steps]
    per_unit = unit_bits // lane_bits
    sources = [place // unit_bits for place in bit_places[::per_unit]]
    expected = [s * unit_bits + k * lane_bits for s in sources for k in range(per_unit)]
    return sources if expected[: len(bit_places)] == list(bit_places) else None


def any_bit(words: Value) -> Value:
    return reduce(operator.or_, (words[k] for k in range(words.lanes))) != 0
