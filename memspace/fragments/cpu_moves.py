"""Moving fragments on the CPU, element by element."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..policies.rows import RowSource
from ..vector.conversions import from_number
from ..vector.emit import memory
from ..vector.emit.flow import when
from ..vector.emit.memory import Pointer
from ..vector.emit.values import Number, Value, as_value, clamp
from ..vector.lanes import Lanes
from ..vector.scalars import uint32
from .on_cpu import Matrix, filled, once_per_warp
from .placement import Placement
from .values import FragmentType, FragmentValue


@dataclass(frozen=True)
class CpuMover:
    fragment: FragmentType
    placement: Placement
    end: Number | None = None
    where: Number = True

    def _once(self, work: Callable[[], Any], *agreed: Any) -> Any:
        array, coordinates = self.placement.array, self.placement.coordinates
        start = array.payload if isinstance(array, RowSource) else array.data
        return once_per_warp(work, *coordinates, self.end, self.where, start.address, *agreed)

    def _for_elements(self, matrix: Matrix, move: Callable[[Value, Pointer, Value], None]) -> None:
        """`move(number, pointer, column)` for each element, or the nearest one inside the array.

        Moving that one again keeps the loop free of branches.
        """
        placement, shape = self.placement, self.placement.footprint
        origin, extents = placement.origin, placement.extents(self.end)
        if shape.stride:
            extents = extents[0], origin[1] + shape.columns
        spans = shape.rows, shape.columns
        lows = [clamp(0 - origin[axis], 0, spans[axis]) for axis in (0, 1)]
        highs = [clamp(extents[axis] - origin[axis], 0, spans[axis]) for axis in (0, 1)]

        def element(major: Value, minor: Value) -> None:
            bounds = zip(shape.stored(major, minor), lows, highs, strict=True)
            row, column = (clamp(place, low, high - 1) for place, low, high in bounds)
            major, minor = shape.stored(row, column)
            pointer = placement.scalar_pointer(origin[0] + row, origin[1] + column)
            move(major * matrix.minor + minor, pointer, origin[1] + column)

        touches = self.where & (lows[0] < highs[0]) & (lows[1] < highs[1])
        when(touches, lambda: matrix.for_elements(element))

    def load(self, fill: Lanes | None = None) -> FragmentValue:
        fragment, scalar = self.fragment, self.fragment.scalar
        lane = from_number(0, scalar, "The fill") if fill is None else fill

        def work() -> FragmentValue:
            rounded = lane.with_words(fragment.rounded(lane.words))
            result = FragmentValue(fragment, filled(rounded, fragment.major, fragment.minor))

            def move(number: Value, pointer: Pointer, column: Value) -> None:
                words = fragment.rounded(memory.load(pointer, scalar.unit_bytes))
                if scalar.bits < 8:
                    words >>= as_value(column * scalar.bits & 7, uint32)
                codes = Lanes(scalar.code, 1, words).codes
                result.matrix.put(number, Lanes.of_codes(scalar, codes))

            self._for_elements(result.matrix, move)
            return result

        return self._once(work, lane.codes)

    def store(self, value: FragmentValue) -> None:
        def move(number: Value, pointer: Pointer, column: Value) -> None:
            memory.store(pointer, value.matrix.get(number).words, value.type.scalar.bits // 8)

        self._once(lambda: self._for_elements(value.matrix, move))
