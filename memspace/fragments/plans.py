"""The plans that move matrix fragments."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..policies.plan import Plan, Request
from ..policies.rows import RowSource, open_row, whole_items_rule
from ..policies.spaces import FragmentKind, MemorySpace
from ..vector.conversions import from_number
from ..vector.emit import memory
from ..vector.emit.builder import on_gpu, require
from ..vector.emit.checks import Rule
from ..vector.emit.flow import when
from ..vector.emit.memory import in_own_space
from ..vector.emit.values import (
    Number,
    Value,
    as_value,
    clamp,
    either,
    negate,
    select,
)
from ..vector.errors import PolicyError
from ..vector.lanes import Lanes
from ..vector.scalars import bin1, float32, int4, tfloat32, uint4, uint32
from ..vector.vectors import Vector
from . import wmma
from .instructions import Instruction
from .mma_moves import Mover, has_matrix_moves
from .on_cpu import Matrix, once_per_warp
from .placement import Footprint, Placement
from .values import FragmentType, FragmentValue

PACKED_WORDS = (Vector(int4, 8), Vector(uint4, 8), Vector(bin1, 32))


def _round_to_tf32(words: Value) -> Value:
    """To nearest, ties away from zero, as `cvt.rna` does. The tensor cores would truncate."""
    numbers = words.view(float32)
    return select(numbers != numbers, 0x7FFFE000, words + 0x1000 & ~0x1FFF)


class MatrixPlan(Plan):
    """What WMMA and `mma.sync` share: the checks, and the CPU's way."""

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
        extents = self._stored(fragment.major, fragment.minor)
        stride = stride and stride * self.index_lanes
        self.footprint = Footprint(*extents, stride, *self._alignments())
        self._refuse_bad_request()

    def _stored(self, major: Number, minor: Number) -> tuple[Number, Number]:
        return (minor, major) if self.transposed else (major, minor)

    def _alignments(self) -> tuple[int, int]:
        """In bytes: of the first scalar, and of the row pitch."""
        raise NotImplementedError

    def _refuse_bad_request(self) -> None:
        request, fragment, shape = self.request, self.access_type, self.footprint
        stride_bits = (shape.stride or 0) * fragment.scalar.bits
        complaints = {
            "only accumulators can be stored: store the result of ms.mma.": (
                request.writes and fragment.role != "acc"
            ),
            "fragments are in global or shared memory: use one of those.": (
                request.space is MemorySpace.TENSOR
            ),
            f"the fragment fixes access_size at {self.access_size}: leave it out.": (
                request.access_size not in (None, self.access_size)
            ),
            "cache, max_bytes and packing are for vectors: leave them out.": (
                request.cache or request.max_bytes != 16 or request.packing != "low_first"
            ),
            "scalars of less than a byte run along k: use a('row') and b('col').": (
                fragment.scalar.bits < 8 and (self.transposed or fragment.role == "acc")
            ),
            f"stride is {stride_bits / 8:g} bytes, but must be a multiple of {shape.pitch_bytes}.": (
                stride_bits % (shape.pitch_bytes * 8)
            ),
            f"stride must cover a row of {shape.columns} scalars. A load may also take 0.": (
                shape.stride is not None
                and shape.stride < shape.columns
                and (shape.stride > 0 or request.writes)
            ),
        }
        for complaint, applies in complaints.items():
            if applies:
                raise PolicyError(f"{self.caller.name}: {complaint}")

    def __str__(self) -> str:
        shape = self.footprint
        return (
            f"A warp moves {shape.rows} rows of {shape.columns} x {self.access_type.scalar} by "
            f"{self.instructions}, from a multiple of {shape.start_bytes} bytes at a pitch that is "
            f"a multiple of {shape.pitch_bytes}."
        )

    def _place(self, array: Any, index: Any) -> Placement:
        require(self.row.needs, f"A matrix of {self.row.operand}")
        *leading, last = self.caller.coordinates(array, index)
        if self.index_lanes > 1:
            last = clamp(last, -(2**56), 2**56) * self.index_lanes
        placement = Placement.of(self.caller, self.footprint, array, (*leading, last))
        if not isinstance(array, RowSource):
            self.caller.check_visible(array.data)
        return placement

    def _check(self, placement: Placement) -> Number:
        rules = placement.outer_rules() + placement.bounds_rules()
        if self.caller.space != "global" and on_gpu():
            # What stands in for a bad shared load is the array's own start, so that must be there.
            in_shared = isinstance(placement.array, RowSource) or placement.array.data.is_in(
                "shared"
            )
            at_start = Placement.of(
                self.caller, self.footprint, placement.array, (0,) * len(placement.coordinates)
            )
            for fits, rule in zip(at_start.bounds_rules(), placement.bounds_rules(), strict=True):
                self.caller.check(
                    rule._replace(holds=negate(in_shared & negate(fits.holds))), at_once=True
                )
        return self.caller.check(*rules, *placement.alignment_rules())

    def _in_space(self, placement: Placement, access: Any, otherwise: Value | None = None) -> Any:
        if isinstance(placement.array, RowSource):
            return access("shared")
        return in_own_space(placement.array.data, self.caller.space, access, otherwise)

    def _finished(self, words: Value) -> Value:
        rounds = self.row.operand is tfloat32 and self.access_type.role != "acc"
        return _round_to_tf32(words) if rounds else words

    def _gpu_load(self, placement: Placement, space: str) -> Value:
        raise NotImplementedError

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        raise NotImplementedError

    def load(self, array: Any, index: Any) -> FragmentValue:
        placement = self._place(array, index)
        valid = self._check(placement)
        if not on_gpu():
            return self._cpu_load(placement, None, True, 0)

        def access(space: str) -> Value:
            return self._gpu_load(placement.harmless_unless(valid, space), space)

        zeros = self.access_type.fill(0).payload
        return FragmentValue(
            self.access_type, self._finished(self._in_space(placement, access, zeros))
        )

    def store(self, array: Any, index: Any, value: Any) -> None:
        self.admit(value)
        placement = self._place(array, index)
        valid = self._check(placement)
        if not on_gpu():
            return self._cpu_store(placement, value, None, True)
        access = partial(self._gpu_store, placement, value)
        when(valid, lambda: self._in_space(placement, access))

    def _cpu_elements(
        self, placement: Placement, matrix: Matrix, end: Any, where: Number, move: Any
    ) -> None:
        """`move(number, pointer, column)` for each element, or the nearest one inside the array.

        Moving that one again keeps the loop free of branches.
        """
        origin, extents = placement.origin, placement.extents(end)
        if self.footprint.stride:
            extents = extents[0], origin[1] + self.footprint.columns
        spans = self.footprint.rows, self.footprint.columns
        lows = [clamp(0 - start, 0, span) for start, span in zip(origin, spans, strict=True)]
        highs = [
            clamp(n - start, 0, span) for n, start, span in zip(extents, origin, spans, strict=True)
        ]

        def element(major: Value, minor: Value) -> None:
            bounds = zip(self._stored(major, minor), lows, highs, strict=True)
            row, column = (clamp(place, low, high - 1) for place, low, high in bounds)
            nearest = self._stored(row, column)
            pointer = placement.scalar_pointer(origin[0] + row, origin[1] + column)
            move(nearest[0] * matrix.minor + nearest[1], pointer, origin[1] + column)

        when(
            where & (lows[0] < highs[0]) & (lows[1] < highs[1]),
            lambda: matrix.for_elements(element),
        )

    def _cpu_load(self, placement: Placement, end: Any, where: Number, fill: Any) -> FragmentValue:
        fragment, scalar = self.access_type, self.access_type.scalar

        def work() -> FragmentValue:
            result = fragment.fill(fill)
            matrix = result.matrix

            def move(nearest: Value, pointer: memory.Pointer, column: Value) -> None:
                words = self._finished(memory.load(pointer, scalar.code.bits // 8))
                if scalar.bits < 8:
                    words >>= as_value(column * scalar.bits & 7, uint32)
                matrix.put(nearest, Lanes.of_codes(scalar, Lanes(scalar.code, 1, words).codes))

            self._cpu_elements(placement, matrix, end, where, move)
            return result

        return once_per_warp(work, *placement.coordinates)

    def _cpu_store(
        self, placement: Placement, value: FragmentValue, end: Any, where: Number
    ) -> None:
        def move(nearest: Value, pointer: memory.Pointer, column: Value) -> None:
            memory.store(pointer, value.matrix.get(nearest).words, value.type.scalar.bits // 8)

        def work() -> None:
            self._cpu_elements(placement, value.matrix, end, where, move)

        once_per_warp(work, *placement.coordinates)


class WmmaPlan(MatrixPlan):
    kind = FragmentKind.WMMA_MATRIX

    def _alignments(self) -> tuple[int, int]:
        columns = self._stored(*self.access_type.hardware_tile)[1]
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
        return wmma.load(self._opcode(space), self.access_type, placement, self.transposed, space)

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        wmma.store(self._opcode(space), value, placement, self.transposed, space)

    def _refuse_masked(self, *arguments: Any) -> Any:
        raise self.caller.refuse("WMMA moves whole tiles: for edges use ms.Mma, or pad the array.")

    load_masked = store_masked = _refuse_masked


class MmaPlan(MatrixPlan):
    kind = FragmentKind.MMA_MATRIX

    def _alignments(self) -> tuple[int, int]:
        fragment = self.access_type
        run_bytes = (1 if self.transposed else fragment.cell_lanes) * fragment.scalar.bits // 8
        nbytes = 16 if has_matrix_moves(fragment, self.transposed) else max(run_bytes, 1)
        return nbytes, nbytes

    @property
    def instructions(self) -> str:
        writes, fragment = self.request.writes, self.access_type
        run_bytes = (1 if self.transposed else fragment.cell_lanes) * fragment.scalar.bits // 8
        direct = memory.Route(self.caller.space).opcode("st" if writes else "ld", run_bytes)
        if self.caller.space == "global" or not has_matrix_moves(fragment, self.transposed):
            return direct
        name = ("stmatrix" if writes else "ldmatrix") + ".trans" * self.transposed
        conditions = ["in shared memory"] * (self.caller.space == "generic") + [
            "from sm_90"
        ] * writes
        return f"{name} {' '.join(conditions)}, else {direct}" if conditions else name

    def _mover(self, placement: Placement, space: str) -> Mover:
        return Mover(self.access_type, placement, self.transposed, space)

    def _gpu_load(self, placement: Placement, space: str) -> Value:
        return self._mover(placement, space).load()

    def _gpu_store(self, placement: Placement, value: FragmentValue, space: str) -> None:
        self._mover(placement, space).store(value.contents)

    def _masked_site(self, array: Any, index: Any, end: Any, where: Any) -> tuple[Any, ...]:
        """The placement, `end`, whether the call touches memory, and whether all of it is exact."""
        if self.footprint.stride:
            raise self.caller.refuse("a 1-d array with a stride has no edges to mask: make it 2-d.")
        placement, where = self._place(array, index), self.caller.condition(where)
        end = None if end is None else self.caller.integer(end, "end")
        if end is not None and self.index_lanes > 1:
            end = clamp(end, 0, 2**56) * self.index_lanes
        scalar, column = self.access_type.scalar, placement.coordinates[-1]
        on_byte = scalar.bits >= 8 or (column & 8 // scalar.bits - 1) == 0
        sentence = "column {} is misaligned: a fragment starts on a byte."
        row = open_row(self.caller, array, placement.coordinates[:-1])
        rules = [
            *placement.outer_rules(),
            Rule(on_byte, ValueError, sentence, column),
            whole_items_rule(row, scalar),
        ]
        where &= self.caller.check(
            *(r._replace(holds=either(r.holds, negate(where))) for r in rules)
        )
        is_exact = where
        for rule in placement.bounds_rules(end) + placement.alignment_rules():
            is_exact &= rule.holds
        return placement, end, where, is_exact

    def load_masked(self, array: Any, index: Any, fill: Any, end: Any, where: Any) -> FragmentValue:
        placement, end, where, is_exact = self._masked_site(array, index, end, where)
        if not on_gpu():
            return self._cpu_load(placement, end, where, fill)
        lane = from_number(fill, self.access_type.scalar, f"{self.caller.name}: fill")
        filled = lane.broadcast(self.access_type.thread_lanes).words

        def access(space: str) -> Value:
            mover = self._mover(placement, space)
            words = when(is_exact, mover.load, filled)
            return when(where & negate(is_exact), lambda: mover.load_edge(lane, end), words)

        return FragmentValue(
            self.access_type, self._finished(self._in_space(placement, access, filled))
        )

    def store_masked(self, array: Any, index: Any, value: Any, end: Any, where: Any) -> None:
        self.admit(value)
        placement, end, where, is_exact = self._masked_site(array, index, end, where)
        if not on_gpu():
            return self._cpu_store(placement, value, end, where)

        def access(space: str) -> None:
            mover = self._mover(placement, space)
            when(is_exact, lambda: mover.store(value.contents))
            when(where & negate(is_exact), lambda: mover.store_edge(value.contents, end))

        self._in_space(placement, access)
