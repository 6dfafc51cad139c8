"""The tensor cores' instructions. A new one is a new row."""

from __future__ import annotations

from dataclasses import dataclass

from ..vector.arch import Needs
from ..vector.gpu_conversions import PTX_TYPES
from ..vector.scalars import (
    Scalar,
    bfloat16,
    bin1,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int4,
    int8,
    int32,
    tfloat32,
    uint4,
    uint8,
)

Shape = tuple[int, int, int]  # m, n, k
MATRIX_TYPES = {**PTX_TYPES, tfloat32: "tf32", bin1: "b1"}


@dataclass(frozen=True)
class Instruction:
    operand: Scalar
    shape: Shape
    accumulators: tuple[Scalar, ...]
    needs: Needs = Needs()

    @property
    def shape_name(self) -> str:
        return "m{}n{}k{}".format(*self.shape)

    @property
    def stored(self) -> Scalar:
        """The scalar of an operand in memory."""
        return float32 if self.operand is tfloat32 else self.operand

    def types(self, accumulator: Scalar) -> str:
        """D's, A's, B's and C's, as PTX writes them."""
        order = (accumulator, self.operand, self.operand, accumulator)
        return ".".join(MATRIX_TYPES[scalar] for scalar in order)


_SHAPES_OF_16 = ((16, 16, 16), (8, 32, 16), (32, 8, 16))
_FLOATS, _INTEGERS = (float32, float16), (int32,)

# Of the rows that divide a warp's tile, the first is used.
WMMA = (
    *(Instruction(float16, shape, _FLOATS) for shape in _SHAPES_OF_16),
    *(Instruction(bfloat16, shape, (float32,), Needs(80)) for shape in _SHAPES_OF_16),
    *(Instruction(byte, shape, _INTEGERS) for byte in (int8, uint8) for shape in _SHAPES_OF_16),
    Instruction(tfloat32, (16, 16, 8), (float32,), Needs(80)),
    Instruction(float64, (8, 8, 4), (float64,), Needs(80)),
    Instruction(int4, (8, 8, 32), _INTEGERS),
    Instruction(uint4, (8, 8, 32), _INTEGERS),
    Instruction(bin1, (8, 8, 128), _INTEGERS),
)
WMMA_AND_NEEDS = Needs(80)  # bin1's product; its XOR is older

# `mma.sync`. The last row of an operand is the oldest, and says who has it at all. Every operand
# is held as 16 x 8 tiles with 32 bytes of k, which the smaller shapes take in pieces.
MMA = (
    Instruction(float16, (16, 8, 16), _FLOATS, Needs(80)),
    Instruction(float16, (16, 8, 8), _FLOATS),
    Instruction(bfloat16, (16, 8, 16), (float32,), Needs(80)),
    Instruction(tfloat32, (16, 8, 8), (float32,), Needs(80)),
    Instruction(float64, (8, 8, 4), (float64,), Needs(80)),
    *(
        row
        for operand in (int8, uint8, int4, uint4, bin1)
        for row in (
            Instruction(operand, (16, 8, 256 // operand.bits), _INTEGERS, Needs(80)),
            Instruction(operand, (8, 8, 128 // operand.bits), _INTEGERS),
        )
    ),
    Instruction(float8_e4m3fn, (16, 8, 32), (float32,), Needs(89)),
    Instruction(float8_e5m2, (16, 8, 32), (float32,), Needs(89)),
)
STMATRIX_NEEDS = Needs(90)

# Four warps' product of shared tiles, whose n is any multiple of a row's up to `WGMMA_COLUMNS`. Its
# fp8 is left out, because it sums in fewer bits than `mma.sync`'s.
_HOPPER = Needs(only=("sm_90a",))
WGMMA = (
    Instruction(float16, (64, 8, 16), _FLOATS, _HOPPER),
    Instruction(bfloat16, (64, 8, 16), (float32,), _HOPPER),
    Instruction(int8, (64, 16, 32), _INTEGERS, _HOPPER),
    Instruction(uint8, (64, 16, 32), _INTEGERS, _HOPPER),
)
WGMMA_COLUMNS = 256

# Where the silicon has an operation that other chips emulate, once for every product. Elsewhere we
# rewrite it in other operations, once for every operand.
NATIVE_SMS = {
    "4-bit": range(75, 90),
    "xor": range(75, 90),
    "and": range(80, 91),
    "fp8": (89, 120, 121),
}

# Blackwell's tensor memory: 128 lanes of 32-bit columns. A whole family of chips has it, but the
# shift belongs to each chip's own target.
_TENSOR_SMS = (100, 103, 107, 110)
TENSOR_NEEDS = Needs(only=tuple(f"sm_{sm}{suffix}" for sm in _TENSOR_SMS for suffix in "af"))
TENSOR_SHIFT_NEEDS = Needs(only=tuple(f"sm_{sm}a" for sm in _TENSOR_SMS))
TENSOR_LANES = 128
TENSOR_COLUMNS = (32, 64, 128, 256, 512)
TENSOR_SHIFT_COLUMNS = 8


@dataclass(frozen=True)
class TensorShape:
    """The cells that one repeat of `tcgen05.ld` or `tcgen05.st` moves.

    Each bit of a thread's number, and then of a register's, is a step of (lanes, columns).
    """

    lanes: int
    columns: int
    thread_steps: tuple[tuple[int, int], ...]
    register_steps: tuple[tuple[int, int], ...] = ()

    @property
    def name(self) -> str:
        return f"{self.lanes}x{self.columns * 32}b"

    @property
    def registers(self) -> int:
        return 1 << len(self.register_steps)


_EIGHT_LANES = ((1, 0), (2, 0), (4, 0))
TENSOR_SHAPES = {
    shape.name: shape
    for shape in (
        TensorShape(32, 1, (*_EIGHT_LANES, (8, 0), (16, 0))),
        TensorShape(16, 2, ((8, 0), (0, 1), *_EIGHT_LANES)),
        TensorShape(16, 4, ((0, 1), (0, 2), *_EIGHT_LANES), ((8, 0),)),
        TensorShape(16, 8, ((0, 2), (0, 4), *_EIGHT_LANES), ((0, 1), (8, 0))),
    )
}
MAX_TENSOR_REGISTERS = 128
