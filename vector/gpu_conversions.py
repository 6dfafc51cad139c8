"""The GPU's own conversions, and the bit tricks that beat them. Each gives `soft_floats`' bits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .arch import Needs
from .emit.builder import on_gpu
from .emit.ptx import instruction, permute_bytes, ptx
from .emit.values import Value, concat, constant, interleave
from .lanes import Lanes, repeated, sign_extended
from .scalars import (
    Scalar,
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)

PTX_TYPES = {
    float16: "f16",
    bfloat16: "bf16",
    float32: "f32",
    float64: "f64",
    float8_e4m3fn: "e4m3",
    float8_e5m2: "e5m2",
    float4_e2m1fn: "e2m1",
    **{s: f"{'us'[s.is_signed]}{s.bits}" for s in (int4, int8, int16, int32, int64)},
    **{s: f"u{s.bits}" for s in (uint4, uint8, uint16, uint32, uint64)},
}
PTX_ROUNDINGS = {"nearest": "rn", "zero": "rz", "up": "rp", "down": "rm"}
PAIRED_FMA = {float16: Needs(75), bfloat16: Needs(80)}
_ANY_GPU = Needs()
_FP4 = Needs(only=tuple(f"sm_{sm}{kind}" for sm in (100, 103, 110, 120, 121) for kind in "af"))
_EVERY_ROUNDING = tuple(PTX_ROUNDINGS)


def paired_fma(scalar: Scalar, *operands: Value | int) -> Value:
    """`a * b + c` on words of two 16-bit floats. A Python int is a word's bits."""
    words = [x if isinstance(x, Value) else constant(uint32, x) for x in operands]
    return instruction(f"fma.rn.{PTX_TYPES[scalar]}x2", uint32, *words)


def pair_bits(scalar: Scalar, whole: int) -> int:
    """A word with a small whole number in both of its 16-bit floats."""
    exponent = abs(whole).bit_length() - 1
    mantissa = (abs(whole) << scalar.mantissa_bits >> exponent) - (1 << scalar.mantissa_bits)
    code = (exponent + scalar.exponent_bias) << scalar.mantissa_bits | mantissa
    return repeated(code | scalar.sign_bit * (whole < 0), 16)


def _mask_and_flip(words: Value, mask: int, bits: int) -> Value:
    """`words & mask ^ bits`, which the assembler would make two instructions of."""
    return instruction("lop3.b32", uint32, words, constant(uint32, mask), bits, 0x6A)


def _bias(scalar: Scalar) -> int:
    """The bit whose flip makes an integer unsigned, which adds as much."""
    return -scalar.min


def _nibble_picks(words: Value, count: int) -> tuple[Value, list[int]]:
    """Words, and for each lane the byte of them whose low nibble it is."""
    picks = [k // 2 + k % 2 * 4 * words.lanes for k in range(count)]
    return concat([words, words >> 4]), picks


def _integers_to_halves(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    """Put each integer in the mantissa of a power of two, and subtract that."""
    words, bias = lanes.words, _bias(lanes.scalar)
    picks = list(range(lanes.count))
    if lanes.scalar.bits == 4:
        words, picks = _nibble_picks(words, lanes.count)
    spread = permute_bytes(words, [pick for pick in picks for _ in range(2)])
    power = 1 << target.mantissa_bits
    mask = repeated((1 << lanes.scalar.bits) - 1, 16)
    floats = _mask_and_flip(spread, mask, pair_bits(target, power + bias))
    exact = paired_fma(target, floats, pair_bits(target, 1), pair_bits(target, -power - bias))
    return Lanes.of_words(target, lanes.count, exact)


def _integers_to_float32(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    """The same trick. The power of two is chosen so that most lanes need no shift."""
    bits, words, bias = lanes.scalar.bits, lanes.words, _bias(lanes.scalar)
    halves, floats = (words, words >> 16), []
    for lane in range(lanes.count):
        word, place = divmod(lane * bits, 32)
        exponent = float32.mantissa_bits - place % 16
        power_bits = (exponent + float32.exponent_bias) << float32.mantissa_bits
        mask, flipped = ((1 << bits) - 1) << place % 16, power_bits | bias << place % 16
        field = _mask_and_flip(halves[place // 16][word], mask, flipped)
        floats.append(field.view(float32) - float(2**exponent + bias))
    return Lanes.of(concat(floats))


def _nibbles_to_bytes(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes | None:
    if saturate and lanes.scalar.is_signed and not target.is_signed:
        return None
    nibbles = permute_bytes(*_nibble_picks(lanes.words, lanes.count)) & repeated(0xF, 8)
    if lanes.scalar.is_signed:
        nibbles = sign_extended(nibbles)
    return Lanes.of_words(target, lanes.count, nibbles)


def _fields_to_words(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes | None:
    """Two shifts a lane: up to the top of its word, and down again."""
    source = lanes.scalar
    if saturate and source.is_signed and not target.is_signed:
        return None
    words, spare_bits = lanes.words.view(source.accumulator), 32 - source.bits
    places = (divmod(lane * source.bits, 32) for lane in range(lanes.count))
    fields = [words[word] << spare_bits - place >> spare_bits for word, place in places]
    return Lanes.of_codes(target, concat(fields))


def _pack_saturating(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes | None:
    if not saturate:
        return None
    per_word, name = 32 // target.bits, f"cvt.pack.sat.{PTX_TYPES[target]}.s32"
    numbers = lanes.integers.padded(per_word)
    if per_word == 2:
        words = instruction(name, uint32, numbers[1::2], numbers[::2])
    else:
        words = constant(uint32, 0)
        for k in reversed(range(0, per_word, 2)):
            high, low = numbers[k + 1 :: per_word], numbers[k::per_word]
            words = instruction(f"{name}.b32", uint32, high, low, words)
    return Lanes.of_words(target, lanes.count, words)


def _one_by_one(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes | None:
    """A plain `cvt`. To an integer it saturates; to a float it can overflow."""
    source = lanes.scalar
    if saturate and target.is_narrow_float:
        return None
    modifier = "." + PTX_ROUNDINGS[rounding] + "i" * (not target.is_float)
    if source.is_float and target.is_float and target.bits > source.bits:
        modifier = ""
    name = f"cvt{modifier}.{PTX_TYPES[target]}.{PTX_TYPES[source]}"
    numbers = lanes.codes if source.is_narrow_float else lanes.codes.view(source)
    result = instruction(name, uint16 if target.bits == 16 else target, numbers)
    return Lanes.of_codes(target, result.view(target.code))


def _float32_pairs(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes | None:
    if target.bits == 8 and not saturate:
        return None
    numbers = lanes.codes.view(float32).padded(2)
    finite = ".satfinite" * (saturate or target.bits == 4)
    name = f"cvt.{PTX_ROUNDINGS[rounding]}{finite}.{PTX_TYPES[target]}x2.f32"
    if target.bits == 4:
        text = f"{{{{ .reg .b8 pair; {name} pair, {{0}}, {{1}}; cvt.u16.u8 {{out}}, pair; }}}}"
        pairs = [(numbers[k + 1], numbers[k]) for k in range(0, numbers.lanes, 2)]
        codes = concat([ptx(text, *p, result=uint16, lanes=1, pure=True) for p in pairs]).to(uint8)
    else:
        codes = instruction(
            name, uint32 if target.bits == 16 else uint16, numbers[1::2], numbers[::2]
        )
    words = codes.padded(32 // codes.scalar.bits).view(uint32)
    return Lanes.of_words(target, lanes.count, words)


def _small_floats_to_float16(
    lanes: Lanes, target: Scalar, rounding: str, saturate: bool
) -> Lanes | None:
    if saturate and lanes.scalar.has_infinity:
        return None
    name, pair_count = f"cvt.rn.f16x2.{PTX_TYPES[lanes.scalar]}x2", -(-lanes.count // 2)
    if lanes.scalar.bits == 8:
        words = instruction(name, uint32, lanes.words.view(uint16)[:pair_count])
    else:
        pairs = lanes.words.view(uint8).to(uint16)
        text = f"{{{{ .reg .b8 pair; cvt.u8.u16 pair, {{0}}; {name} {{out}}, pair; }}}}"
        words = concat([ptx(text, pairs[k], lanes=1, pure=True) for k in range(pair_count)])
    return Lanes.of_words(target, lanes.count, words)


def _bfloat16_to_float32(
    lanes: Lanes, target: Scalar, rounding: str, saturate: bool
) -> Lanes | None:
    if saturate:
        return None
    words = interleave([lanes.words << 16, lanes.words & 0xFFFF0000])
    return Lanes.of_words(target, lanes.count, words)


@dataclass(frozen=True)
class _Row:
    sources: tuple[Scalar, ...]
    targets: tuple[Scalar, ...]
    emit: Callable[[Lanes, Scalar, str, bool], Lanes | None]
    needs: Needs = _ANY_GPU
    roundings: tuple[str, ...] = _EVERY_ROUNDING


_NIBBLES, _BYTES, _FP8 = (int4, uint4), (int8, uint8), (float8_e4m3fn, float8_e5m2)
_WIDE_INTEGERS = (int32, uint32, int64, uint64)

# The first row that applies is used.
CONVERSIONS = (
    _Row((*_NIBBLES, *_BYTES), (float16,), _integers_to_halves, PAIRED_FMA[float16]),
    _Row(_NIBBLES, (bfloat16,), _integers_to_halves, PAIRED_FMA[bfloat16]),
    _Row((*_NIBBLES, *_BYTES, int16, uint16), (float32,), _integers_to_float32),
    _Row(_NIBBLES, _BYTES, _nibbles_to_bytes),
    _Row(_NIBBLES, (int32, uint32), _fields_to_words),
    _Row((int32,), (*_NIBBLES, *_BYTES, int16, uint16), _pack_saturating),
    _Row((float32,), (float16, bfloat16), _float32_pairs, Needs(80), ("nearest", "zero")),
    _Row((float32,), _FP8, _float32_pairs, Needs(89), ("nearest",)),
    _Row((float32,), (float4_e2m1fn,), _float32_pairs, _FP4, ("nearest",)),
    _Row(_FP8, (float16,), _small_floats_to_float16, Needs(89)),
    _Row((float4_e2m1fn,), (float16,), _small_floats_to_float16, _FP4),
    _Row((bfloat16,), (float32,), _bfloat16_to_float32),
    _Row((float32,), (float16, int32, uint32), _one_by_one),
    _Row(_WIDE_INTEGERS, (float32, float64), _one_by_one, roundings=("zero", "up", "down")),
)


def convert_in_hardware(
    lanes: Lanes, target: Scalar, rounding: str, saturate: bool
) -> Lanes | None:
    """None where this target has no better way than the portable one."""
    for row in CONVERSIONS:
        applies = lanes.scalar in row.sources and target in row.targets
        if applies and rounding in row.roundings and on_gpu(row.needs):
            return row.emit(lanes, target, rounding, saturate)
    return None
