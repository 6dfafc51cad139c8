"""`Wmma` and `Mma`: a warp's matrix product, and its three fragments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from ..policies.plan import Fragment, Plan, Request
from ..vector.errors import PolicyError
from ..vector.scalars import Scalar, as_scalar, bin1, float32, int4, tfloat32, uint4
from ..vector.static import Static, one_of, whole_number
from ..vector.vectors import Vector
from .instructions import MMA, WMMA, Instruction, Shape
from .mma_plan import MmaPlan
from .values import FragmentType
from .wmma_plan import WmmaPlan

MAX_FRAGMENT_WORDS = 256  # a GPU thread has 255 registers
PACKED_WORDS = (Vector(int4, 8), Vector(uint4, 8), Vector(bin1, 32))


@dataclass(frozen=True, init=False, repr=False)
class WarpProduct(Static):
    """`scalar` is the operands'. `shape` is the warp's (m, n, k)."""

    table: ClassVar[tuple[Instruction, ...]]
    scalar: Scalar
    shape: Shape

    def __init__(self, scalar: Any, shape: Shape) -> None:
        name = type(self).__name__
        scalar = tfloat32 if str(scalar) in ("tf32", "tfloat32") else as_scalar(scalar)
        operands = dict.fromkeys(row.operand for row in self.table)
        if scalar not in operands:
            hint = " For float32 arrays, ms.tfloat32 keeps 10 bits of each mantissa." * (
                scalar is float32
            )
            raise PolicyError(
                f"{name} got {scalar}, but multiplies {', '.join(map(str, operands))}.{hint}"
            )
        if not isinstance(shape, tuple | list) or len(shape) != 3:
            raise PolicyError(f"{name} got the shape {shape!r}, but takes (m, n, k).")
        self._set(scalar=scalar, shape=tuple(whole_number("An extent", n) for n in shape))
        if not self._fitting_rows():
            units = dict.fromkeys(self._unit(row) for row in self.table if row.operand is scalar)
            raise PolicyError(
                f"{name} got the shape {shape}, but for {scalar} it must be a multiple of "
                f"{' or '.join(map(str, units))}."
            )

    def _unit(self, row: Instruction) -> Shape:
        return row.shape

    def _fitting_rows(self) -> list[Instruction]:
        rows = (row for row in self.table if row.operand is self.scalar)
        return [
            r
            for r in rows
            if not any(n % u for n, u in zip(self.shape, self._unit(r), strict=True))
        ]

    def a(self, layout: str = "row", stride: int | None = None) -> MatrixFragment:
        """The left operand. "row" says that the array is [m, k], and "col" [k, m]."""
        return MatrixFragment(self, "a", layout, stride)

    def b(self, layout: str = "col", stride: int | None = None) -> MatrixFragment:
        """The right operand. "row" says that the array is [k, n], and "col" [n, k]."""
        return MatrixFragment(self, "b", layout, stride)

    def acc(self, layout: str = "row", stride: int | None = None) -> MatrixFragment:
        """The accumulator, whose scalar is the policy's. With `stride=0`, every row is one bias."""
        return MatrixFragment(self, "acc", layout, stride)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.scalar}, {self.shape})"


class Wmma(WarpProduct):
    """A product by the WMMA instructions. `shape` is any multiple of one of theirs."""

    table = WMMA


class Mma(WarpProduct):
    """A product by `ldmatrix` and `mma.sync`, which say where each element is.

    That allows swizzled tiles, masked edges, `astype` and `map_indexed`. `shape` is a multiple of
    16 x 8 x 32 bytes of scalars.
    """

    table = MMA

    def _unit(self, row: Instruction) -> Shape:
        return 16, 8, 256 // row.operand.bits


@dataclass(frozen=True, repr=False)
class MatrixFragment(Fragment):
    product: WarpProduct
    role: str
    layout: str
    stride: int | None

    def __post_init__(self) -> None:
        one_of("layout", self.layout, ("row", "col"))
        if self.stride is not None:
            self._set(stride=whole_number("stride", self.stride, 0, 2**31 - 1))

    def plan(self, request: Request) -> Plan:
        is_wmma, (m, n, k) = isinstance(self.product, Wmma), self.product.shape
        row = self.product._fitting_rows()[0 if is_wmma else -1]
        scalar = request.scalar.scalar if request.scalar in PACKED_WORDS else request.scalar
        allowed = row.accumulators if self.role == "acc" else (row.stored,)
        any_scalar = self.role == "acc" and not is_wmma and isinstance(scalar, Scalar)
        if scalar not in allowed and not any_scalar:
            raise PolicyError(
                f"{request.policy_name} got {request.scalar}, but {self} holds "
                f"{' or '.join(map(str, allowed))}."
            )
        extents = {"a": (m, k), "b": (n, k), "acc": (m, n)}[self.role]
        wmma = (row.shape, scalar if self.role == "acc" else self.layout) if is_wmma else None
        fragment = FragmentType(self.role, scalar, *extents, wmma)
        words = fragment.register_words(on_gpu=True) or 0
        if words > MAX_FRAGMENT_WORDS:
            raise PolicyError(
                f"A {fragment} takes {words} registers of each thread, but a fragment holds at "
                f"most {MAX_FRAGMENT_WORDS}: give each warp a smaller tile."
            )
        return (WmmaPlan if is_wmma else MmaPlan)(request, row, fragment, self.layout, self.stride)

    def __repr__(self) -> str:
        stride = "" if self.stride is None else f", stride={self.stride}"
        return f"{self.product}.{self.role}({self.layout!r}{stride})"
