"""The builder of `njit`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..emit.builder import CpuBuilder, Handle
from ..scalars import Scalar
from .cpu_faults import raise_fault
from .llvmlite_builder import LONG, Llvmlite, lane_count, machine_type


def _make_volatile(access: ir.Instruction) -> None:
    """llvmlite has no flag for it. It is how inspection tells the CPU's edge path."""
    describe = access.descr

    def descr(buffer: list[str]) -> None:
        describe(buffer)
        buffer[-1] = buffer[-1].replace(" ", " volatile ", 1)

    access.descr = descr


class Njit(Llvmlite, CpuBuilder):
    takes_any_alignment = True

    def __init__(self, context: Any, code: ir.IRBuilder) -> None:
        super().__init__(context, code)
        features = context.codegen().magic_tuple()[2]
        self.permutes_bytes = "+avx512vbmi" in features
        # Without F16C, LLVM calls a library function for `half` that Numba does not link.
        self.has_float16 = "+f16c" in features
        self._owners: dict[int, Handle] = {}  # by the id of a pointer into their memory
        self._allocations: list[Handle] = []

    def intrinsic(self, name: str, scalar: Scalar, *operands: Handle) -> Handle:
        lanes = lane_count(operands[0])
        suffix = f"v{lanes}" * (lanes > 1) + "if"[scalar.is_float] + str(scalar.bits)
        function = self._declare(f"llvm.{name}.{suffix}", operands[0].type, operands)
        return self.code.call(function, operands)

    def _mark_loop(self, latch: ir.Instruction) -> None:
        """Unrolling these loops, most of which serve an array's edge, only costs compile time."""
        module = self.code.module
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        name = ir.MDValue(module, [hint], str(len(module.metadata)))
        name.operands = (name, hint)  # LLVM wants a loop's first operand to be itself
        latch.set_metadata("llvm.loop", name)

    def for_each(self, count: Handle, body: Callable[[Handle], Any]) -> Any:
        code, before = self.code, self.code.block
        top, done = code.append_basic_block("each"), code.append_basic_block("each.done")
        code.branch(top)
        code.position_at_end(top)
        step = self._phi((count.type(0), before))
        results, last = body(step), code.block
        code.position_at_start(top)
        earlier = [self._phi((bits.type(None), before)) for bits in results]
        code.position_at_end(last)
        merged, following = list(map(code.or_, earlier, results)), code.add(step, count.type(1))
        for phi, result in zip((step, *earlier), (following, *merged), strict=True):
            phi.add_incoming(result, last)
        latch = code.cbranch(code.icmp_signed("<", following, count), top, done)
        if not isinstance(count, ir.Constant):  # a fragment's short loops do gain by unrolling
            self._mark_loop(latch)
        code.position_at_end(done)
        return merged

    def without_gil(self, condition: Handle, body: Callable[[], Any]) -> Any:
        python = self.context.get_python_api(self.code)
        (state,) = self.when(condition, lambda: [python.save_thread()], [python.voidptr(None)])
        result = body()
        with self.code.if_then(condition):
            python.restore_thread(state)
        return result

    def compare_and_swap(self, pointer: Handle, expected: Handle, new: Handle) -> Handle:
        cell = self.code.bitcast(pointer, new.type.as_pointer())
        return self.code.extract_value(self.code.cmpxchg(cell, expected, new, "monotonic"), 0)

    def fail(self, error: type[Exception], sentence: str, received: Sequence[Handle]) -> None:
        raise_fault(self.context, self.code, error, sentence, received)
        self.code.position_at_end(self.code.append_basic_block("unreachable"))

    def load(self, pointer: Handle, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        typed = self.code.bitcast(pointer, machine_type(scalar, lanes).as_pointer())
        access = self.code.load(typed, align=1)
        if edge:
            _make_volatile(access)
        return access

    def store(self, pointer: Handle, handle: Handle, space: str, edge: bool) -> None:
        access = self.code.store(handle, self.code.bitcast(pointer, handle.type.as_pointer()), 1)
        if edge:
            _make_volatile(access)

    def shared_memory(self, nbytes: int, align_bytes: int, name: str = "") -> Handle:
        owner = self.context.nrt.meminfo_alloc_aligned(self.code, LONG(nbytes), align_bytes)
        self._allocations.append(owner)
        return self._owned(self.context.nrt.meminfo_data(self.code, owner), owner)

    def allocate(self, nbytes: int) -> Handle:
        return self.shared_memory(nbytes, 64)

    def _owned(self, pointer: Handle, owner: Handle) -> Handle:
        self._owners[id(pointer)] = owner
        return pointer

    def offset(self, pointer: Handle, nbytes: Handle) -> Handle:
        return self._owned(super().offset(pointer, nbytes), self._owners.get(id(pointer)))

    def simulated_thread(self) -> None:
        return None

    def array_parts(self, array_type: Any, item: Scalar, handle: Handle) -> Any:
        data, shape, strides = super().array_parts(array_type, item, handle)
        return data, shape, [*strides[:-1], item.bits // 8] if array_type.is_c_contig else strides

    def record_pointer(self, handle: Handle) -> Handle:
        owner, pointer = cgutils.unpack_tuple(self.code, handle, 2)
        return self._owned(pointer, owner)

    def make_record(self, record_type: Any, pointer: Handle) -> Handle:
        return cgutils.make_anonymous_struct(self.code, [self.new_reference(pointer), pointer])

    def new_reference(self, pointer: Handle) -> Handle:
        owner = self._owners[id(pointer)]
        self.context.nrt.incref(self.code, types.MemInfoPointer(types.voidptr), owner)
        return owner

    def finish(self) -> None:
        for owner in self._allocations:
            self.context.nrt.decref(self.code, types.MemInfoPointer(types.voidptr), owner)
