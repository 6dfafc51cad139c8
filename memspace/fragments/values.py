"""The types of fragments, and their values in a kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from ..vector.arithmetic import map_with
from ..vector.conversions import astype, from_number
from ..vector.elementwise import Elementwise
from ..vector.emit.builder import on_gpu
from ..vector.emit.records import RecordType
from ..vector.emit.threads import WARP_THREADS, lane_index, sync_warp
from ..vector.emit.values import Number, Value, as_value, constant, select
from ..vector.errors import UsageError
from ..vector.lanes import Lanes, gather, word_count
from ..vector.operation import operation
from ..vector.scalars import Scalar, as_scalar, bin1, float16, float32, int64
from ..vector.vectors import Vector, VectorValue
from . import on_cpu

CELL_MAJOR = 8  # `mma.sync` spreads a matrix over the warp in cells of 8 rows, 4 threads to a row


class FragmentValue(Elementwise):
    """A warp's matrix. On the GPU each thread holds a share; on the CPU, all of it."""

    @property
    def contents(self) -> Lanes:
        return Lanes(self.type.scalar, self.type.thread_lanes, self.payload)

    def apply(self, function: Callable[..., Lanes], operands: tuple[Any, ...]) -> FragmentValue:
        return self._apply(lambda first, *lanes: function(*lanes), operands, calls_user=False)

    def _apply(self, function: Callable[..., Lanes], operands: Any, calls_user: bool) -> Any:
        """`function` is also told the first of the lanes that it is given, on the CPU."""
        own = self.type
        if own.role != "acc":
            raise UsageError(f"A {own} can only be multiplied: compute on accumulators.")
        for other in operands:
            if isinstance(other, FragmentValue) and replace(other.type, scalar=own.scalar) != own:
                raise UsageError(f"A {own} and a {other.type} do not hold the same elements.")
        payload: Any
        if on_gpu():
            lanes = [x.contents if isinstance(x, FragmentValue) else x for x in operands]
            result = function(0, *lanes)
            scalar, payload = result.scalar, result.words
        else:
            matrices = [x.matrix if isinstance(x, FragmentValue) else x for x in operands]
            scalar, payload = on_cpu.apply(function, matrices, calls_user)
        if own.wmma and scalar not in (own.wmma[1], bin1):
            raise UsageError(
                f"A {own} cannot become {scalar}: which thread holds which element differs by "
                "type, and PTX does not say how. Use ms.Mma, or convert after storing."
            )
        return FragmentValue(replace(own, scalar=scalar), payload)

    @property
    def matrix(self) -> on_cpu.Matrix:
        return on_cpu.Matrix(self.type.scalar, self.type.major, self.type.minor, self.payload)

    @operation
    def astype(self, scalar: Any) -> FragmentValue:
        """Convert each element of an `Mma` accumulator, as a vector's `astype` does."""
        return self.apply(lambda lanes: astype(lanes, as_scalar(scalar)), (self,))

    @operation
    def map(self, function: Any, *operands: Any) -> FragmentValue:
        """`function(value, *operands)` of each element. An operand is a number or like this."""
        return self._apply(
            lambda first, *lanes: map_with(function, *lanes), (self, *operands), calls_user=True
        )

    @operation
    def map_indexed(self, function: Any, *operands: Any) -> FragmentValue:
        """`function(value, row, col, *operands)` of each element of an `Mma` accumulator."""
        self.type.refuse_wmma("map_indexed")
        if not callable(function):
            raise UsageError(f"map_indexed got {function!r}, but needs a function.")

        def emit(first: Number, lanes: Lanes, *others: Any) -> Lanes:
            if on_gpu():
                rows, columns = self.type.thread_coordinates()
            else:
                places = constant(int64, range(lanes.count)) + first
                rows, columns = places // self.type.minor, places % self.type.minor
            lane_numbers = count()

            def with_place(value: Value, *extras: Value) -> Any:
                lane = next(lane_numbers)
                return function(value, rows[lane], columns[lane], *extras)

            return map_with(with_place, lanes, *others)

        return self._apply(emit, (self, *operands), calls_user=True)

    @operation
    def own_lanes(self) -> VectorValue:
        """This thread's share of an `Mma` fragment, in the order that `from_lanes` takes."""
        self.type.refuse_wmma("own_lanes")
        if on_gpu():
            return VectorValue.of(self.contents)
        return VectorValue.of(gather([self.matrix.get(k) for k in self.type.thread_elements()]))


@dataclass(frozen=True, repr=False)
class FragmentType(RecordType):
    """`major` x `minor` scalars: A as m x k, B as n x k, and an accumulator as m x n."""

    role: str  # "a", "b" or "acc"
    scalar: Scalar
    major: int
    minor: int
    # For WMMA, what else decides which thread holds what: the hardware's shape, and an
    # accumulator's scalar or an operand's layout.
    wmma: tuple[Any, Any] | None
    record_class = FragmentValue

    @property
    def shape(self) -> tuple[int, int]:
        return (self.minor, self.major) if self.role == "b" else (self.major, self.minor)

    @property
    def hardware_tile(self) -> tuple[int, int]:
        """The major and minor extents of one WMMA instruction's share."""
        assert self.wmma
        m, n, k = self.wmma[0]
        return {"a": (m, k), "b": (n, k), "acc": (m, n)}[self.role]

    @property
    def thread_lanes(self) -> int:
        lanes = self.major * self.minor // WARP_THREADS
        if self.wmma and self.role != "acc" and self.scalar is float16:
            return lanes * 32 // self.hardware_tile[0]  # always 8 registers, with copies in them
        return lanes

    @property
    def cell_lanes(self) -> int:
        """Under `mma.sync`, the consecutive scalars along the minor axis that a thread holds."""
        return 2 if self.role == "acc" else max(32 // self.scalar.bits, 1)

    @property
    def cells(self) -> list[tuple[int, int]]:
        """Under `mma.sync`, the corner of each cell, in the order of a thread's lanes."""
        minors = range(0, self.minor, 4 * self.cell_lanes)
        return [(i, j) for i in range(0, self.major, CELL_MAJOR) for j in minors]

    def place_in_cell(self) -> tuple[Value, Value]:
        lane = as_value(lane_index(), int64)
        return lane >> 2, (lane & 3) * self.cell_lanes

    def thread_coordinates(self) -> tuple[Value, Value]:
        """The major and minor coordinates of each of this thread's lanes."""
        lanes = [(i, j + k) for i, j in self.cells for k in range(self.cell_lanes)]
        major, minor = self.place_in_cell()
        majors, minors = (constant(int64, list(axis)) for axis in zip(*lanes, strict=True))
        return majors + major, minors + minor

    def thread_elements(self) -> list[Value]:
        """The number of each of this thread's lanes in the CPU's matrix."""
        majors, minors = self.thread_coordinates()
        numbers = majors * self.minor + minors
        return [numbers[k] for k in range(numbers.lanes)]

    def refuse_wmma(self, name: str) -> None:
        if self.wmma:
            raise UsageError(
                f"{name} needs each element's place, and WMMA does not say: use ms.Mma."
            )

    def register_words(self, on_gpu: bool) -> int | None:
        return word_count(self.scalar, self.thread_lanes) if on_gpu else None

    def rounded(self, words: Value) -> Value:
        """A float32 operand is tf32, rounded as `cvt.rna` does. The tensor cores would truncate."""
        if self.role == "acc" or self.scalar is not float32:
            return words
        numbers = words.view(float32)
        return select(numbers != numbers, 0x7FFFE000, words + 0x1000 & ~0x1FFF)

    @operation
    def fill(self, number: Any) -> FragmentValue:
        """The same number in every element."""
        lane = from_number(number, self.scalar, "The fill")
        lane = lane.with_words(self.rounded(lane.words))
        if on_gpu():
            return FragmentValue(self, lane.broadcast(self.thread_lanes).words)
        fill = partial(on_cpu.filled, lane, self.major, self.minor)
        return FragmentValue(self, on_cpu.once_per_warp(fill, lane.codes))

    @operation
    def from_lanes(self, vector: Any) -> FragmentValue:
        """The `Mma` fragment of which each thread of the warp passes its share."""
        self.refuse_wmma("from_lanes")
        wanted = Vector(self.scalar, self.thread_lanes)
        if not isinstance(vector, VectorValue) or vector.type != wanted:
            raise UsageError(
                f"from_lanes got {vector!r}, but a thread's share of a {self} is a {wanted}."
            )
        lanes = vector.contents.with_words(self.rounded(vector.payload))
        if on_gpu():
            return FragmentValue(self, lanes.words)
        result = self.fill(0)
        for k, element in enumerate(self.thread_elements()):
            result.matrix.put(element, lanes.get(k))
        sync_warp()
        return result

    def __repr__(self) -> str:
        role = {"a": "A", "b": "B", "acc": "accumulator"}[self.role]
        family = "Wmma[m{}n{}k{}, {}]".format(*self.wmma[0], self.wmma[1]) if self.wmma else "Mma"
        return "{} {} of {} x {} {}".format(family, role, *self.shape, self.scalar)
