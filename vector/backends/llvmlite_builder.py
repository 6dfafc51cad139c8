"""The builders of `njit` and numba-cuda, which both emit through llvmlite."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..emit.builder import Builder, CpuBuilder, Handle
from ..emit.memory import NewArray
from ..scalars import Scalar
from .cpu_faults import raise_fault
from .llvm import ADDRESS_SPACES, Nvvm, binary_opcode, cast_opcode, predicate, target_arch
from .stack import calling_objects

_BYTE, _WORD, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTE_POINTER = _BYTE.as_pointer()
_FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


def machine_type(scalar: Scalar, lanes: int = 1) -> ir.Type:
    element = _FLOATS[scalar.bits] if scalar.is_float else ir.IntType(scalar.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def _lanes(handle: Handle) -> int:
    return getattr(handle.type, "count", 1)


def _mask(picks: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(_WORD, len(picks)), [_WORD(pick) for pick in picks])


class Llvmlite(Builder):
    def __init__(self, context: Any, code: ir.IRBuilder) -> None:
        self.context, self.code = context, code
        self.typing_context = context.typing_context

    def constant(self, scalar: Scalar, numbers: Sequence[Any]) -> Handle:
        constants = [machine_type(scalar)(number) for number in numbers]
        return constants[0] if len(numbers) == 1 else machine_type(scalar, len(numbers))(constants)

    def binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        opcode = binary_opcode(name, scalar)
        return getattr(self.code, opcode + "_" * (opcode in ("and", "or")))(left, right)

    def compare(self, symbol: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        kind = ir.FCMPInstr if scalar.is_float else ir.ICMPInstr
        comparison = kind(self.code.block, predicate(symbol, scalar), left, right)
        self.code._insert(comparison)
        return comparison

    def select(self, condition: Handle, if_true: Handle, if_false: Handle) -> Handle:
        return self.code.select(condition, if_true, if_false)

    def cast(self, handle: Handle, source: Scalar, target: Scalar) -> Handle:
        convert = getattr(self.code, cast_opcode(source, target))
        return convert(handle, machine_type(target, _lanes(handle)))

    def bitcast(self, handle: Handle, target: Scalar, lanes: int) -> Handle:
        return self.code.bitcast(handle, machine_type(target, lanes))

    def shuffle(self, handles: Sequence[Handle], picks: Sequence[int]) -> Handle:
        code, sizes = self.code, [_lanes(handle) for handle in handles]
        if len(picks) == 1 or max(sizes) == 1:
            lanes = [(handle, k) for handle in handles for k in range(_lanes(handle))]
            picked = [
                handle if _lanes(handle) == 1 else code.extract_element(handle, _WORD(k))
                for handle, k in (lanes[pick] for pick in picks)
            ]
            if len(picks) == 1 or len(handles) > 1:
                return picked[0] if len(picks) == 1 else self._gather(picked)
        width = max(sizes)
        places = [j * width + k for j, size in enumerate(sizes) for k in range(size)]
        vectors = [self._widen(handle, width) for handle in handles]
        while len(vectors) > 2:
            both = _mask(range(2 * _lanes(vectors[0])))
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [code.shuffle_vector(*pair, both) for pair in pairs]
        return code.shuffle_vector(vectors[0], vectors[-1], _mask([places[k] for k in picks]))

    def _gather(self, numbers: Sequence[Handle]) -> Handle:
        vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
        for k, number in enumerate(numbers):
            vector = self.code.insert_element(vector, number, _WORD(k))
        return vector

    def _widen(self, handle: Handle, width: int) -> Handle:
        lanes = _lanes(handle)
        vector = self._gather([handle]) if lanes == 1 else handle
        if lanes == width:
            return vector
        return self.code.shuffle_vector(vector, vector, _mask([k % lanes for k in range(width)]))

    def _declare(self, name: str, result: ir.Type, operands: Sequence[Handle]) -> ir.Function:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return cgutils.get_or_insert_function(self.code.module, signature, name)

    def when(self, condition: Handle, body: Callable[[], Any], otherwise: Any) -> Any:
        before = self.code.block
        with self.code.if_then(condition):
            results, after = body(), self.code.block
        return [
            self._phi((taken, after), (skipped, before))
            for taken, skipped in zip(results, otherwise, strict=True)
        ]

    def _phi(self, *incoming: tuple[Handle, ir.Block]) -> Handle:
        phi = self.code.phi(incoming[0][0].type)
        for pair in incoming:
            phi.add_incoming(*pair)
        return phi

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        code, before = self.code, self.code.block
        top, done = code.append_basic_block("repeat"), code.append_basic_block("repeat.done")
        code.branch(top)
        code.position_at_end(top)
        carried = [self._phi((start, before)) for start in state]
        again, results = body(carried)
        for phi, result in zip(carried, results, strict=True):
            phi.add_incoming(result, code.block)
        self._mark_loop(code.cbranch(again, top, done))
        code.position_at_end(done)
        return results

    def _mark_loop(self, latch: ir.Instruction) -> None:
        """Called with the branch that closes a loop."""

    def offset(self, pointer: Handle, nbytes: Handle) -> Handle:
        return self.code.gep(pointer, [nbytes])

    def address(self, pointer: Handle) -> Handle:
        return self.code.ptrtoint(pointer, _LONG)

    def number(self, numba_type: Any, handle: Handle) -> Handle:
        return handle

    def tuple_items(self, tuple_type: Any, handle: Handle) -> Sequence[Handle]:
        return cgutils.unpack_tuple(self.code, handle, len(tuple_type))

    def array_parts(self, array_type: Any, item: Scalar, handle: Handle) -> Any:
        array = self.context.make_array(array_type)(self.context, self.code, handle)
        shape, strides = (
            cgutils.unpack_tuple(self.code, part) for part in (array.shape, array.strides)
        )
        return self.code.bitcast(array.data, _BYTE_POINTER), shape, strides

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        return False

    def call_function(self, callee: Any, handle: Handle, signature: Any, operands: Any) -> Handle:
        cast = [
            self.context.cast(self.code, operand, given, wanted)
            for (given, operand), wanted in zip(operands, signature.args, strict=False)
        ]
        omitted = [self.context.get_constant_null(t) for t in signature.args[len(cast) :]]
        return self.context.get_function(callee, signature)(self.code, cast + omitted)

    def make_tuple(self, tuple_type: Any, handles: Sequence[Handle]) -> Handle:
        return self.context.make_tuple(self.code, tuple_type, handles)

    def make_array(self, array_type: Any, array: NewArray) -> Handle:
        item_bytes, shape = array.scalar.dtype.itemsize, array.shape
        data = self.shared_memory(math.prod(shape) * item_bytes, array.align_bytes)
        result = self.context.make_array(array_type)(self.context, self.code)
        self.context.populate_array(
            result,
            data=self.code.bitcast(data, result.data.type),
            shape=[_LONG(extent) for extent in shape],
            strides=[_LONG(math.prod(shape[k + 1 :]) * item_bytes) for k in range(len(shape))],
            itemsize=_LONG(item_bytes),
            meminfo=self.new_reference(data),
        )
        return result._getvalue()

    def make_placeholder(self, numba_type: Any) -> Handle:
        return self.context.get_dummy_value()

    def new_reference(self, pointer: Handle) -> Handle:
        """A counted reference to the memory behind a pointer, where memory is counted."""
        return None

    def finish(self) -> None:
        """Called when the operation's result has been made."""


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
        # Without F16C, LLVM calls a library function for `half` that Numba does not link.
        self.has_float16 = "+f16c" in context.codegen().magic_tuple()[2]
        self._owners: dict[int, Handle] = {}  # by the id of a pointer into their memory
        self._allocations: list[Handle] = []

    def intrinsic(self, name: str, scalar: Scalar, *operands: Handle) -> Handle:
        lanes = _lanes(operands[0])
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
        owner = self.context.nrt.meminfo_alloc_aligned(self.code, _LONG(nbytes), align_bytes)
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


class NumbaCuda(Nvvm, Llvmlite):
    integer_binary = Llvmlite.binary

    def __init__(self, context: Any, code: ir.IRBuilder) -> None:
        from numba.cuda.core.targetconfig import ConfigStack

        Llvmlite.__init__(self, context, code)
        # Numba hands a lowering the builder alone, but the checks need the function around it.
        callers = list(calling_objects())
        self.lowering = next(c for c in callers if hasattr(type(c), "lower_function_body"))
        is_launch = any(type(caller).__name__ == "_Kernel" for caller in callers)
        self.arch = target_arch(ConfigStack().top().compute_capability, is_launch)

    def _pointer_in(self, pointer: Handle, space: str, pointee: ir.Type) -> Handle:
        number = ADDRESS_SPACES[space]
        if number:
            pointer = self.code.addrspacecast(pointer, _BYTE.as_pointer(number))
        return self.code.bitcast(pointer, pointee.as_pointer(number))

    def address_in(self, pointer: Handle, space: str) -> Handle:
        return self.address(self._pointer_in(pointer, space, _BYTE))

    def load(self, pointer: Handle, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        typed = self._pointer_in(pointer, space, machine_type(scalar, lanes))
        return self.code.load(typed, align=scalar.bits // 8 * lanes)

    def store(self, pointer: Handle, handle: Handle, space: str, edge: bool) -> None:
        nbytes = getattr(handle.type, "element", handle.type).width // 8 * _lanes(handle)
        self.code.store(handle, self._pointer_in(pointer, space, handle.type), nbytes)

    def ptx(
        self, text: str, constraints: str, results: list[Scalar], operands: list[Handle], pure: bool
    ) -> list[Handle]:
        members = [machine_type(scalar) for scalar in results] or [ir.VoidType()]
        result = members[0] if len(members) == 1 else ir.LiteralStructType(members)
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        escaped = text.replace("\n", r"\0A").replace('"', r"\22")
        statement = ir.InlineAsm(signature, escaped, constraints, not pure)
        call = self.code.call(statement, operands, attrs=("readnone" if pure else "convergent",))
        if len(results) > 1:
            return [self.code.extract_value(call, k) for k in range(len(results))]
        return [call] * len(results)

    def call(self, name: str, result: Scalar | None, operands: list[Handle]) -> Handle:
        result_type = machine_type(result) if result else ir.VoidType()
        return self.code.call(self._declare(name, result_type, operands), operands)

    def shared_pointer(self, address: Handle) -> Handle:
        pointer = self.code.inttoptr(address, _BYTE.as_pointer(ADDRESS_SPACES["shared"]))
        return self.code.addrspacecast(pointer, _BYTE_POINTER)

    def local_words(self, count: int) -> Handle:
        slot = cgutils.alloca_once(self.code, ir.ArrayType(_WORD, count))
        with self.code.goto_entry_block():
            return self.code.bitcast(slot, _BYTE_POINTER)

    def _global(self, name: str, nbytes: int, space: str, align_bytes: int) -> ir.GlobalVariable:
        contents = ir.ArrayType(_BYTE, nbytes)
        variable = ir.GlobalVariable(self.code.module, contents, name, ADDRESS_SPACES[space])
        variable.align, variable.initializer = align_bytes, contents(ir.Undefined)
        return variable

    def _generic(self, variable: ir.GlobalVariable) -> Handle:
        in_space = self.code.bitcast(variable, _BYTE.as_pointer(variable.addrspace))
        return self.code.addrspacecast(in_space, _BYTE_POINTER)

    def shared_memory(self, nbytes: int, align_bytes: int, name: str = "") -> Handle:
        module = self.code.module
        label = name or module.get_unique_name("memspace_shared").replace(".", "_")
        variable = module.globals.get(label) or self._global(label, nbytes, "shared", align_bytes)
        variable.linkage = "internal"
        return self._generic(variable)

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        from numba.cuda.ufuncs import ufunc_db

        return callee.typing_key not in ufunc_db()

    def global_memory(self, name: str, contents: bytes) -> Handle:
        variable = self.code.module.globals.get(name)
        if variable is None:
            variable = self._global(name, len(contents), "global", 128)
            variable.initializer = variable.value_type(bytearray(contents))
            variable.linkage = "linkonce_odr"
        return self._generic(variable)

    def at_exits(self, emit: Callable[[], None], block_labels: Sequence[int]) -> None:
        lowering, code, post_lower = self.lowering, self.code, self.lowering.post_lower

        def add_exits() -> None:
            for block in list(code.function.blocks):
                if isinstance(ending := block.terminator, ir.Ret):
                    block.instructions.pop()
                    block.terminator = None
                    code.position_at_end(block)
                    emit()
                    code._set_terminator(ending)
            for header in (lowering.blkmap[label] for label in block_labels):
                before = code.append_basic_block("checks")
                for block in code.function.blocks:
                    if block.terminator is not None:
                        block.terminator.replace_usage(header, before)
                code.position_at_end(before)
                emit()
                code.branch(header)
            post_lower()

        lowering.post_lower = add_exits

    def record_pointer(self, handle: Handle) -> Handle:
        return handle

    def make_record(self, record_type: Any, pointer: Handle) -> Handle:
        return pointer
