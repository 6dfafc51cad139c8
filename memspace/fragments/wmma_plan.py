"""The plan that moves a WMMA fragment."""

from __future__ import annotations

from typing import Any

from ..policies.rows import RowSource
from ..policies.spaces import FragmentKind
from ..vector.emit.values import Value
from . import wmma
from .matrix_plan import MatrixPlan
from .placement import Placement, as_stored
from .values import FragmentValue


class WmmaPlan(MatrixPlan):
    kind = FragmentKind.WMMA_MATRIX

    def _alignments(self) -> tuple[int, int]:
        columns = as_stored(*self.access_type.hardware_tile, self.transposed)[1]
        return min(32, columns * self.access_type.scalar.bits // 8), 16

    def _opcode(self, space: str) -> str:
        return wmma.opcode(self.row, self.access_type, self.layout, space, self.request.writes)

    @property
    def instructions(self) -> str:
        major, minor = self.access_type.hardware_tile
        count = self.access_type.major // major * (self.access_type.minor // minor)
        return f"{count} x " * (count > 1) + self._opcode(self.caller.space)

    def _place(self, array: Any, index: Any) -> Placement:
        if isinstance(array, RowSource):
            array = array.as_array(self.caller)
        return super()._place(array, index)

    def _gpu_load(self, placement: Placement, space: str) -> Value:
        return wmma.load(self._opcode(space), self.access_type, placement, space)

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        wmma.store(self._opcode(space), value, placement, space)

    def _refuse_masked(self, *arguments: Any, **keywords: Any) -> Any:
        raise self.caller.refuse("WMMA moves whole tiles: for edges use ms.Mma, or pad the array.")

    load_masked = store_masked = _refuse_masked
