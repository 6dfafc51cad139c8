"""The plan that moves an `mma.sync` fragment, whole or masked."""

from __future__ import annotations

from typing import Any

from ..policies.rows import open_row, whole_items_rule
from ..policies.spaces import FragmentKind
from ..vector.emit.builder import on_gpu
from ..vector.emit.checks import Rule
from ..vector.emit.flow import when
from ..vector.emit.memory import Route
from ..vector.emit.values import Number, Value, either, negate
from .cpu_moves import CpuMover
from .instructions import STMATRIX_NEEDS
from .matrix_plan import MatrixPlan
from .mma_moves import Mover, has_matrix_moves
from .placement import Placement
from .values import FragmentValue


class MmaPlan(MatrixPlan):
    kind = FragmentKind.MMA_MATRIX

    @property
    def _run_bytes(self) -> int:
        """What a thread holds of consecutive memory."""
        lanes = 1 if self.transposed else self.access_type.cell_lanes
        return max(lanes * self.access_type.scalar.bits // 8, 1)

    def _alignments(self) -> tuple[int, int]:
        nbytes = 16 if has_matrix_moves(self.access_type, self.transposed) else self._run_bytes
        return nbytes, nbytes

    @property
    def instructions(self) -> str:
        writes, space = self.request.writes, self.caller.space
        direct = Route(space).opcode("st" if writes else "ld", self._run_bytes)
        if space == "global" or not has_matrix_moves(self.access_type, self.transposed):
            return direct
        name = ("stmatrix" if writes else "ldmatrix") + ".trans" * self.transposed
        conditions = " in shared memory" * (space == "generic") + f" on {STMATRIX_NEEDS}" * writes
        return f"{name}{conditions}, else {direct}" if conditions else name

    def _gpu_load(self, placement: Placement, space: str) -> Value:
        return Mover(self.access_type, placement, space).load()

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        Mover(self.access_type, placement, space).store(value.contents)

    def _masked_site(
        self, array: Any, index: Any, end: Any, where: Any
    ) -> tuple[Placement, Number | None, Number]:
        """The placement, `end` in scalars, and whether the call may touch memory."""
        if self.footprint.stride:
            raise self.caller.refuse("a 1-d array with a stride has no edges to mask: make it 2-d.")
        placement, where = self._place(array, index), self.caller.condition(where)
        end = None if end is None else self._in_scalars(self.caller.integer(end, "end"))
        scalar, (*leading, column) = self.access_type.scalar, placement.coordinates
        on_byte = scalar.bits >= 8 or (column & 8 // scalar.bits - 1) == 0
        rules = [
            *placement.outer_rules(),
            Rule(on_byte, ValueError, "column {} is misaligned: start on a whole byte.", column),
            whole_items_rule(open_row(self.caller, array, tuple(leading)), scalar),
        ]
        rules = [rule._replace(holds=either(rule.holds, negate(where))) for rule in rules]
        return placement, end, where & self.caller.check(*rules)

    def load_masked(self, array: Any, index: Any, fill: Any, end: Any, where: Any) -> FragmentValue:
        fragment = self.access_type
        placement, end, where = self._masked_site(array, index, end, where)
        lane = self.caller.fill(fill, fragment.scalar)
        if not on_gpu():
            return CpuMover(fragment, placement, end, where).load(lane)
        filled = lane.broadcast(fragment.thread_lanes).words
        is_exact = where & placement.is_exact(end)

        def access(space: str) -> Value:
            mover = Mover(fragment, placement, space)
            words = when(is_exact, mover.load, filled)
            return when(where & negate(is_exact), lambda: mover.load_edge(lane, end), words)

        return FragmentValue(fragment, fragment.rounded(self._in_space(placement, access, filled)))

    def store_masked(self, array: Any, index: Any, value: Any, end: Any, where: Any) -> None:
        self.admit(value)
        placement, end, where = self._masked_site(array, index, end, where)
        if not on_gpu():
            return CpuMover(self.access_type, placement, end, where).store(value)
        is_exact = where & placement.is_exact(end)

        def access(space: str) -> None:
            mover = Mover(self.access_type, placement, space)
            when(is_exact, lambda: mover.store(value.contents))
            when(where & negate(is_exact), lambda: mover.store_edge(value.contents, end))

        self._in_space(placement, access)
