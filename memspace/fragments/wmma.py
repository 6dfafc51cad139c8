"""WMMA on the GPU: one instruction for each hardware tile of a fragment."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from ..vector.emit.ptx import ptx
from ..vector.emit.values import Value, as_value, concat
from ..vector.scalars import Scalar, bin1, float16, uint32
from .instructions import MATRIX_TYPES, Instruction
from .placement import Placement
from .values import FragmentType, FragmentValue


def register_type(scalar: Scalar, role: str) -> Scalar:
    """PTX wants an accumulator's wide floats in float registers, and all else in words."""
    is_wide_float = scalar.is_float and scalar.bits >= (32 if role == "acc" else 64)
    return scalar if is_wide_float else uint32


def _tiles(fragment: FragmentType) -> list[tuple[int, int]]:
    major, minor = fragment.hardware_tile
    return list(product(range(0, fragment.major, major), range(0, fragment.minor, minor)))


def _registers(value: FragmentValue) -> dict[tuple[int, int], Value]:
    """By the corner of each hardware tile."""
    registers = value.payload.view(register_type(value.type.scalar, value.type.role))
    tiles = _tiles(value.type)
    each = registers.lanes // len(tiles)
    return {tile: registers[k * each : (k + 1) * each] for k, tile in enumerate(tiles)}


def opcode(row: Instruction, fragment: FragmentType, layout: str, space: str, writes: bool) -> str:
    is_accumulator = fragment.role == "acc"
    action = "store.d" if writes else "load." + ("c" if is_accumulator else fragment.role)
    scalar = MATRIX_TYPES[fragment.scalar if is_accumulator else row.operand]
    place = "" if space == "generic" else f".{space}"
    return f"wmma.{action}.sync.aligned.{layout}.{row.shape_name}{place}.{scalar}"


def _places(
    fragment: FragmentType, placement: Placement, space: str
) -> Iterator[tuple[Value, Value]]:
    """The address and the stride of each hardware tile."""
    stride = as_value(placement.pitch * 8 // fragment.scalar.bits, uint32)
    for tile in _tiles(fragment):
        yield placement.pointer(0, 0, placement.footprint.stored(*tile)).operand(space), stride


def load(name: str, fragment: FragmentType, placement: Placement, space: str) -> Value:
    register = register_type(fragment.scalar, fragment.role)
    lanes = fragment.thread_lanes * fragment.scalar.bits // register.bits // len(_tiles(fragment))
    text = name + " {{{out}}}, [{0}], {1};"
    places = _places(fragment, placement, space)
    tiles = [ptx(text, *place, result=register, lanes=lanes) for place in places]
    return concat(tiles).view(uint32)


def store(name: str, value: FragmentValue, placement: Placement, space: str) -> None:
    places = _places(value.type, placement, space)
    for place, registers in zip(places, _registers(value).values(), strict=True):
        ptx(name + " [{0}], {{{2}}}, {1};", *place, registers)


def multiply(
    row: Instruction, a: FragmentValue, b: FragmentValue, c: FragmentValue, xor: bool
) -> Value:
    scalar = c.type.scalar
    # With float16 operands, PTX names only the types of D and C.
    types = ".".join([MATRIX_TYPES[scalar]] * 2) if row.operand is float16 else row.types(scalar)
    counting = (".xor.popc" if xor else ".and.popc") * (row.operand is bin1)
    layouts = f"{a.type.wmma[1]}.{b.type.wmma[1]}"
    name = f"wmma.mma{counting}.sync.aligned.{layouts}.{row.shape_name}.{types}"
    left, right, sums = _registers(a), _registers(b), _registers(c)
    for k in range(0, a.type.minor, row.shape[2]):
        for (i, j), old in sums.items():
            text = name + " {{{out}}}, {{{0}}}, {{{1}}}, {{{2}}};"
            sums[i, j] = ptx(text, left[i, k], right[j, k], old, result=old.scalar, lanes=old.lanes)
    return concat(list(sums.values())).view(uint32)
