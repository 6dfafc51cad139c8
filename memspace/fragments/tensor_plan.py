"""`TensorFragment`, and the plan that moves it between tensor memory and registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..policies.plan import Fragment, Plan, Request
from ..policies.spaces import FragmentKind, MemorySpace
from ..vector.emit.builder import on_gpu
from ..vector.emit.checks import Rule, check
from ..vector.emit.ptx import ptx
from ..vector.emit.threads import WARP_THREADS, WHOLE_WARP, lane_index
from ..vector.emit.values import Number, Value, as_value, constant, convert, in_range
from ..vector.errors import UsageError
from ..vector.operation import operation
from ..vector.scalars import float32, int32, int64, uint32
from ..vector.static import one_of
from ..vector.vectors import Vector, VectorValue, is_integer
from .instructions import MAX_TENSOR_REGISTERS, TENSOR_SHAPES, TensorShape
from .requests import refuse_bad_request
from .tensor_memory import TensorAllocation
from .tensor_simulation import Cells, SimulatedCells


@dataclass(frozen=True, init=False, repr=False)
class TensorFragment(Fragment):
    """A warp's `columns` of tensor memory, spread over its threads in one of PTX's shapes.

    A store with `wait=False` goes on in the background until the allocation's `wait()`.
    """

    name: str
    columns: int
    wait: bool

    def __init__(self, shape: str, columns: int, wait: bool = True) -> None:
        row = TENSOR_SHAPES[one_of("shape", shape, TENSOR_SHAPES)]
        most_repeats = MAX_TENSOR_REGISTERS // row.registers
        widths = [row.columns << k for k in range(most_repeats.bit_length())]
        self._set(
            name=shape,
            columns=one_of(f"For {shape}, columns", columns, widths),
            wait=one_of("wait", wait, (True, False)),
        )

    @property
    def row(self) -> TensorShape:
        return TENSOR_SHAPES[self.name]

    @property
    def lanes(self) -> int:
        return self.row.lanes

    @property
    def registers(self) -> int:
        """Those of each thread."""
        return self.lanes * self.columns // WARP_THREADS

    def offsets(self, register: Number) -> tuple[Number, Number]:
        row, thread = self.row, convert(lane_index(), int64)
        lane, column = 0, (register >> len(row.register_steps)) * row.columns
        for number, steps in ((thread, row.thread_steps), (register, row.register_steps)):
            for bit, (down, across) in enumerate(steps):
                lane += (number >> bit & 1) * down
                column += (number >> bit & 1) * across
        return lane, column

    @operation
    def place(self, k: Any) -> tuple[Number, Number]:
        """The (lane, column) of this thread's `vector[k]`, from the fragment's corner."""
        if not is_integer(k):
            raise UsageError(f"{self}.place got {k!r}, but takes an integer.")
        k = convert(k, int64)
        sentence = f"{self}.place: {{}} is out of bounds: a thread holds {self.registers} cells."
        check(Rule(in_range(k, self.registers), IndexError, sentence, k))
        lane, column = self.offsets(k)
        return as_value(lane, int64), as_value(column, int64)

    def plan(self, request: Request) -> Plan:
        return TensorPlan(request, self)

    def __repr__(self) -> str:
        return f"TensorFragment({self.name!r}, {self.columns}{', wait=False' * (not self.wait)})"


def _in_whole_warp(holds: Number) -> Number:
    """An `.aligned` instruction is undefined if only some of the warp's threads skip it."""
    if not (on_gpu() and isinstance(holds, Value)):
        return holds
    vote = "setp.ne.u32 p, {0}, 0; vote.sync.all.pred p, p, {1}; selp.u32 {out}, 1, 0, p;"
    return ptx("{{ .reg .pred p; " + vote + " }}", holds.to(uint32), WHOLE_WARP, lanes=1) != 0


class TensorPlan(Plan):
    kind = FragmentKind.TENSOR_MATRIX
    access_type: Vector

    def __init__(self, request: Request, fragment: TensorFragment) -> None:
        self.request, self.fragment = request, fragment
        self.access_size = fragment.lanes * fragment.columns
        self.nbytes = 4 * self.access_size
        complaints = {
            "it is in tensor memory: add space='tensor'.": request.space is not MemorySpace.TENSOR,
            "a cell holds a float32, int32 or uint32: move one of those, and view the vector.": (
                request.scalar not in (float32, int32, uint32)
            ),
            "a load always waits, since it gives registers: leave wait= out.": (
                not fragment.wait and not request.writes
            ),
        }
        name = f"{request.policy_name} of {request.scalar} in a {fragment}"
        refuse_bad_request(name, request, self.access_size, complaints)
        self.access_type = Vector(request.scalar, fragment.registers)

    @property
    def instructions(self) -> str:
        fragment, action = self.fragment, "st" if self.request.writes else "ld"
        repeats = fragment.columns // fragment.row.columns
        return f"tcgen05.{action}.sync.aligned.{fragment.name}.x{repeats}.b32"

    def __str__(self) -> str:
        return (
            f"A warp moves {self.fragment.lanes} lanes of {self.fragment.columns} columns by "
            f"{self.instructions}. Each thread holds a {self.access_type}."
        )

    def _locate(self, allocation: Any, index: Any) -> tuple[tuple[Number, Number], Number]:
        """The corner, and whether it has passed its checks in every thread."""
        caller, lanes = self.caller, self.fragment.lanes
        if not isinstance(allocation, TensorAllocation):
            raise caller.refuse(
                "the first argument must come from ms.TensorMemory(...).allocate()."
            )
        if not isinstance(index, tuple) or len(index) != 2:
            raise caller.refuse("the index must be a tuple of (lane, column).")
        lane, column = (caller.integer(part, "the index") for part in index)
        own_lanes = Rule(
            (lane & ~(WARP_THREADS - lanes)) == allocation.first_lane(),
            IndexError,
            "lane {} is out of bounds or misaligned: a warp reaches only its own 32 lanes. Start "
            f"at first_lane(){', or 16 after it' * (lanes < WARP_THREADS)}.",
            lane,
        )
        in_bounds = allocation.column_rule(column, self.fragment.columns)
        valid = caller.check(allocation.live_rule(), own_lanes, in_bounds)
        return (lane, column), _in_whole_warp(valid)

    def _cells(self, corner: tuple[Number, Number]) -> Cells:
        registers = self.fragment.registers
        lane, column = self.fragment.offsets(constant(int64, range(registers)))
        return as_value(lane + corner[0], int64, registers), column + corner[1]

    def load(self, array: Any, index: Any) -> VectorValue:
        corner, valid = self._locate(array, index)
        registers = self.fragment.registers
        if not on_gpu():
            cells = SimulatedCells.of(array.type.columns)
            words = cells.load(self.caller.name, corner, self._cells(corner))
            return VectorValue(self.access_type, Value.of(uint32, words, registers))
        # In one statement, so that no use of the registers can come before the wait.
        text = self.instructions + " {{{out}}}, [{0}];\ntcgen05.wait::ld.sync.aligned;"
        words = ptx(text, array.address(*corner), lanes=registers, where=valid)
        return VectorValue(self.access_type, words)

    def store(self, array: Any, index: Any, value: Any) -> None:
        self.admit(value)
        corner, valid = self._locate(array, index)
        if on_gpu():
            text = self.instructions + " [{0}], {{{1}}};"
            ptx(text, array.address(*corner), value.payload, where=valid)
        else:
            cells = SimulatedCells.of(array.type.columns)
            cells.store(self.caller.name, corner, self._cells(corner), value.payload)
        if self.fragment.wait:
            array.wait()

    def _refuse_masked(self, *arguments: Any, **keywords: Any) -> Any:
        raise self.caller.refuse("tensor memory has no edges to mask: allocate whole fragments.")

    load_masked = store_masked = _refuse_masked
