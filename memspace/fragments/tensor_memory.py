"""`TensorMemory`: a block's allocation of Blackwell's tensor memory, and the calls it all makes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from ..policies.rows import Caller
from ..vector.emit import mbarrier, memory
from ..vector.emit.builder import builder, cpu, gpu, on_gpu, require, run_with
from ..vector.emit.checks import Rule
from ..vector.emit.flow import when
from ..vector.emit.memory import Pointer, Route
from ..vector.emit.ptx import ptx, special_register
from ..vector.emit.records import Record, RecordType
from ..vector.emit.threads import WARP_THREADS, block_threads, sync_block, thread_index
from ..vector.emit.values import Number, Value, as_value, convert, in_range
from ..vector.operation import operation
from ..vector.scalars import int64, uint32
from ..vector.static import one_of
from .instructions import (
    TENSOR_COLUMNS,
    TENSOR_LANES,
    TENSOR_NEEDS,
    TENSOR_SHIFT_COLUMNS,
    TENSOR_SHIFT_NEEDS,
)
from .tensor_simulation import SimulatedCells

_UNUSED, _LIVE, _FREED = range(3)
_ONLY_ONCE = "a block allocates once: take all the columns that it needs, and reuse them."
_NOT_FREED = "the function that allocated it has returned: call free() first, in every thread."


class TensorAllocation(Record):
    """Allocated columns. Its payload is two words of the thread's own: a status and the address."""

    @property
    def status(self) -> Value:
        return memory.load(self.payload, 4)

    def _set_status(self, status: int) -> None:
        memory.store(self.payload, as_value(status, uint32), 4)

    def address(self, lane: Number = 0, column: Number = 0) -> Value:
        start = memory.load(self.payload + 4, 4)
        return start + (convert(lane, uint32) << 16) + convert(column, uint32)

    def live_rule(self) -> Rule:
        sentence = "the tensor memory has been freed: call free() last."
        return Rule(self.status == _LIVE, ValueError, sentence)

    def column_rule(self, column: Number, span: int) -> Rule:
        columns = self.type.columns
        sentence = (
            f"the {span} columns from column {{}} are out of bounds: {columns} were allocated."
        )
        return Rule(in_range(column, max(columns - span + 1, 0)), IndexError, sentence, column)

    @operation
    def first_lane(self) -> Number:
        """The first of the 32 lanes that the calling warp can reach."""
        return convert(thread_index() & TENSOR_LANES - WARP_THREADS, int64)

    @operation
    def wait(self) -> None:
        """Wait until this warp's stores are done. The whole warp calls it."""
        if on_gpu():
            ptx("tcgen05.wait::st.sync.aligned;")
        else:
            SimulatedCells.of(self.type.columns).wait()

    @operation
    def sync(self) -> None:
        """A barrier after which every warp sees the others' stores. The whole block calls it."""
        self.wait()
        self.type.barrier()

    @operation
    def shift_down(self, column: Any) -> None:
        """Shift 8 columns by one lane, and wait for that. The whole block calls it."""
        require(TENSOR_SHIFT_NEEDS, "tcgen05.shift", "Compile for the chip's own target.")
        caller = self.type.caller("shift_down")
        column = caller.integer(column, "column")
        valid = caller.check(self.live_rule(), self.column_rule(column, TENSOR_SHIFT_COLUMNS))
        self.sync()
        if on_gpu():
            issues = valid & (thread_index() == 0)
            if self.type.cta_group == 2:  # one thread shifts both blocks' memory
                issues &= (special_register("cluster_ctarank") & 1) == 0
            when(issues, lambda: self._shift(column))
        else:
            SimulatedCells.of(self.type.columns).shift_down(column)
        self.type.barrier()

    def _shift(self, column: Number) -> None:
        barrier, group = mbarrier.allocate(), self.type.group
        mbarrier.init(barrier)
        ptx(f"tcgen05.shift.{group}.down [{{0}}];", self.address(0, column))
        commit = f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster.b64 [{{0}}];"
        ptx(commit, barrier.operand("shared"))
        mbarrier.wait(barrier, 0)
        # Only a thread that has fenced after its wait can pass the shift's completion on.
        ptx("tcgen05.fence::after_thread_sync;")
        mbarrier.retire(barrier)

    @operation
    def free(self) -> None:
        """Give the columns back. The whole block calls it."""
        policy = self.type
        policy.caller("free").check(self.live_rule(), at_once=True)
        self.sync()
        if on_gpu():
            text = f"tcgen05.dealloc.{policy.group}.sync.aligned.b32 {{0}}, {policy.columns};"
            when(thread_index() < WARP_THREADS, lambda: ptx(text, self.address()))
        else:
            SimulatedCells.of(policy.columns).free()
        self._set_status(_FREED)


@dataclass(frozen=True, init=False)
class TensorMemory(RecordType):
    """128 lanes of `columns` 32-bit cells, for a block.

    With `cta_group=2`, the two blocks of a pair in a cluster allocate, shift and free together.
    """

    columns: int
    cta_group: int
    record_class = TensorAllocation

    def __init__(self, columns: int, cta_group: int = 1) -> None:
        self._set(
            columns=one_of("columns", columns, TENSOR_COLUMNS),
            cta_group=one_of("cta_group", cta_group, (1, 2)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return TENSOR_LANES, self.columns

    @property
    def group(self) -> str:
        return f"cta_group::{self.cta_group}"

    def register_words(self, on_gpu: bool) -> None:
        return None

    def caller(self, operation_name: str) -> Caller:
        return Caller(f"TensorMemory.{operation_name}", uint32, "tensor", writes=True, checked=True)

    def barrier(self) -> None:
        """For the block or its cluster, with the fences that order tensor memory across it."""
        if not on_gpu():
            return sync_block()
        ptx("tcgen05.fence::before_thread_sync;")
        if self.cta_group == 2:
            ptx("barrier.cluster.arrive; barrier.cluster.wait;")
        else:
            sync_block()
        ptx("tcgen05.fence::after_thread_sync;")

    @operation
    def allocate(self) -> TensorAllocation:
        """Wait for the columns. The whole block calls it once, and `free` before returning."""
        require(TENSOR_NEEDS, "Tensor memory", "Use ms.Mma, whose accumulators are in registers.")
        caller = self.caller("allocate")
        sentence = "the block has {} threads, but tensor memory needs whole warps of 32."
        whole_warps = (block_threads() & WARP_THREADS - 1) == 0
        caller.check(Rule(whole_warps, ValueError, sentence, block_threads()), at_once=True)
        return self._allocate_on_gpu(caller) if on_gpu() else self._simulate_allocation(caller)

    def _simulate_allocation(self, caller: Caller) -> TensorAllocation:
        allocation = TensorAllocation(self, Pointer(cpu().allocate(8)))
        allocation._set_status(_LIVE)
        cells = SimulatedCells.of(self.columns)
        caller.check(Rule(not cells.was_allocated, ValueError, _ONLY_ONCE))
        cells.allocate(allocation, ValueError(f"{caller.name}: {_NOT_FREED}"))
        sync_block()
        return allocation

    def _function_words(self, caller: Caller) -> Pointer:
        """One pair for all of a function's allocations, which is checked wherever it returns."""
        lowering = gpu().lowering
        if not hasattr(lowering, "memspace_tensor_words"):
            words = lowering.memspace_tensor_words = Pointer(gpu().local_words(2))

            def check_freed() -> None:
                is_freed = TensorAllocation(self, words).status != _LIVE
                caller.check(Rule(is_freed, ValueError, _NOT_FREED), at_once=True)

            gpu().at_exits(partial(run_with, gpu(), check_freed), [])
        return lowering.memspace_tensor_words

    def _allocate_on_gpu(self, caller: Caller) -> TensorAllocation:
        allocation = TensorAllocation(self, self._function_words(caller))
        caller.check(Rule(allocation.status == _UNUSED, ValueError, _ONLY_ONCE), at_once=True)
        if self.cta_group == 2:
            blocks = special_register("cluster_nctarank")
            sentence = (
                "the cluster has {} blocks, but cta_group=2 needs pairs: launch clusters of 2."
            )
            caller.check(Rule((blocks & 1) == 0, ValueError, sentence, blocks), at_once=True)
            self.barrier()  # the other block must have started
        slot = Pointer(builder().shared_memory(4, 16))
        # Giving up the right to allocate again lets other blocks onto the multiprocessor.
        text = (
            f"tcgen05.alloc.{self.group}.sync.aligned.shared::cta.b32 [{{0}}], {self.columns};\n"
            f"tcgen05.relinquish_alloc_permit.{self.group}.sync.aligned;"
        )
        when(thread_index() < WARP_THREADS, lambda: ptx(text, slot.operand("shared")))
        self.barrier()
        memory.store(allocation.payload + 4, memory.load(slot, 4, Route("shared")), 4)
        allocation._set_status(_LIVE)
        return allocation
