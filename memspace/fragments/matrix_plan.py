"""What the plans of WMMA and `mma.sync` share: the refusals, the checks and the exact calls."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..policies.plan import Plan, Request
from ..policies.rows import RowSource
from ..policies.spaces import MemorySpace
from ..vector.emit.builder import on_gpu, require
from ..vector.emit.flow import when
from ..vector.emit.memory import in_own_space
from ..vector.emit.values import Number, Value, clamp
from .cpu_moves import CpuMover
from .instructions import Instruction
from .placement import Footprint, Placement, as_stored, check_whole_warp
from .requests import refuse_bad_request
from .values import FragmentType, FragmentValue

_FAR_WORDS = 2**56  # beyond any array, and still safe to count in scalars


class MatrixPlan(Plan):
    """A subclass says what alignment its instructions need, and emits them."""

    access_type: FragmentType

    def __init__(
        self,
        request: Request,
        row: Instruction,
        fragment: FragmentType,
        layout: str,
        stride: int | None,
    ) -> None:
        self.request, self.row, self.access_type, self.layout = request, row, fragment, layout
        self.transposed = (layout == "row") == (fragment.role == "b")
        self.index_lanes = getattr(request.scalar, "lanes", 1)
        self.access_size = fragment.major * fragment.minor // self.index_lanes
        self.nbytes = fragment.major * fragment.minor * fragment.scalar.bits // 8
        extents = as_stored(fragment.major, fragment.minor, self.transposed)
        stride = stride and stride * self.index_lanes
        self.footprint = Footprint(*extents, self.transposed, stride, *self._alignments())
        self._refuse_bad_request()

    def _alignments(self) -> tuple[int, int]:
        """In bytes: of the first scalar, and of the row pitch."""
        raise NotImplementedError

    def _refuse_bad_request(self) -> None:
        request, fragment, shape = self.request, self.access_type, self.footprint
        stride_bytes = (shape.stride or 0) * fragment.scalar.bits / 8
        complaints = {
            "only accumulators can be stored: store the result of ms.mma.": (
                request.writes and fragment.role != "acc"
            ),
            "it is in global or shared memory: for tensor memory, use ms.TensorFragment.": (
                request.space is MemorySpace.TENSOR
            ),
            "scalars of less than a byte run along k: use a('row') and b('col').": (
                fragment.scalar.bits < 8 and (self.transposed or fragment.role == "acc")
            ),
            f"stride is {stride_bytes:g} bytes, but must be a multiple of {shape.pitch_bytes}.": (
                stride_bytes % shape.pitch_bytes
            ),
            f"stride must cover a row of {shape.columns} scalars. A load may also take 0.": (
                shape.stride is not None
                and shape.stride < shape.columns
                and (shape.stride > 0 or request.writes)
            ),
        }
        refuse_bad_request(self.caller.name, request, self.access_size, complaints)

    def __str__(self) -> str:
        shape = self.footprint
        return (
            f"A warp moves {shape.rows} rows of {shape.columns} x {self.access_type.scalar} by "
            f"{self.instructions}, from a multiple of {shape.start_bytes} bytes at a pitch that is "
            f"a multiple of {shape.pitch_bytes}."
        )

    def _in_scalars(self, index: Number) -> Number:
        """An index that may count packed words."""
        if self.index_lanes == 1:
            return index
        return clamp(index, -_FAR_WORDS, _FAR_WORDS) * self.index_lanes

    def _place(self, array: Any, index: Any) -> Placement:
        require(self.row.needs, f"A matrix of {self.row.operand}")
        *leading, last = self.caller.coordinates(array, index)
        if not isinstance(array, RowSource):
            self.caller.check_visible(array.data)
        check_whole_warp(self.caller)
        return Placement.of(self.caller, self.footprint, array, (*leading, self._in_scalars(last)))

    def _in_space(self, placement: Placement, access: Any, otherwise: Value | None = None) -> Any:
        if isinstance(placement.array, RowSource):
            return access("shared")
        return in_own_space(placement.array.data, self.caller.space, access, otherwise)

    def _gpu_load(self, placement: Placement, space: str) -> Value:
        raise NotImplementedError

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        raise NotImplementedError

    def load(self, array: Any, index: Any) -> FragmentValue:
        placement = self._place(array, index)
        valid = placement.check()
        if not on_gpu():
            return CpuMover(self.access_type, placement).load()

        def access(space: str) -> Value:
            return self._gpu_load(placement.harmless_unless(valid, space), space)

        words = self._in_space(placement, access, self.access_type.fill(0).payload)
        return FragmentValue(self.access_type, self.access_type.rounded(words))

    def store(self, array: Any, index: Any, value: Any) -> None:
        self.admit(value)
        placement = self._place(array, index)
        valid = placement.check()
        if not on_gpu():
            return CpuMover(self.access_type, placement).store(value)
        access = partial(self._gpu_store, placement, value)
        when(valid, lambda: self._in_space(placement, access))
