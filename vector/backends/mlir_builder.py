"""The builder of numba-cuda-mlir."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, builtin, func, llvm, memref, scf
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.lowering_utilities import (
    convert,
    llvm_ptr_add_bytes,
    memref_data_pointer,
    memref_descriptor_type,
)
from numba_cuda_mlir.numba_cuda.core import ir as numba_ir
from numba_cuda_mlir.tools import resolve_gpu_target

from ..emit.builder import Handle
from ..emit.memory import NewArray
from ..scalars import Scalar, int32, int64, uint8
from .llvm import ADDRESS_SPACES, Nvvm, binary_opcode, cast_opcode, predicate, target_arch

_serial_numbers = itertools.count()


def machine_type(scalar: Scalar, lanes: int = 1) -> ir.Type:
    element = f"{'if'[scalar.is_float]}{scalar.bits}"
    return ir.Type.parse(element if lanes == 1 else f"vector<{lanes}x{element}>")


def _create(name: str, result: ir.Type, *operands: Handle) -> Handle:
    return ir.Operation.create(f"llvm.{name}", [result], list(operands)).result


def _nbytes(handle: Handle) -> int:
    if isinstance(handle.type, ir.VectorType):
        return handle.type.shape[0] * handle.type.element_type.width // 8
    return handle.type.width // 8


class Mlir(Nvvm):
    def __init__(self, lowering: Any) -> None:
        self.lowering = lowering
        self.typing_context = lowering.context.typing_context
        target = resolve_gpu_target(lowering.targetoptions)
        self.arch = target_arch(target["arch_specific_cc"], is_launch=False)

    def constant(self, scalar: Scalar, numbers: Sequence[Any]) -> Handle:
        (number,) = numbers
        if scalar.is_float:
            return arith.constant(machine_type(scalar), float(number))
        wrapped = number - (1 << scalar.bits) * (number >= scalar.sign_bit)
        return arith.constant(machine_type(scalar), wrapped)

    def integer_binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        return _create(binary_opcode(name, scalar), left.type, left, right)

    def compare(self, symbol: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        name = predicate(symbol, scalar)
        if scalar.is_float:
            return llvm.fcmp(getattr(llvm.FCmpPredicate, name), left, right)
        return llvm.icmp(getattr(llvm.ICmpPredicate, name), left, right)

    def select(self, condition: Handle, if_true: Handle, if_false: Handle) -> Handle:
        return llvm.select(condition, if_true, if_false)

    def cast(self, handle: Handle, source: Scalar, target: Scalar) -> Handle:
        return _create(cast_opcode(source, target), machine_type(target), handle)

    def bitcast(self, handle: Handle, target: Scalar, lanes: int) -> Handle:
        wanted = machine_type(target)
        return handle if handle.type == wanted else _create("bitcast", wanted, handle)

    def shuffle(self, handles: Sequence[Handle], picks: Sequence[int]) -> Handle:
        if len(picks) == 1:
            return llvm.extractelement(handles[0], self.constant(int32, picks))
        vector = llvm.mlir_undef(ir.VectorType.get([len(picks)], handles[0].type))
        for k, pick in enumerate(picks):
            vector = llvm.insertelement(vector, handles[pick], self.constant(int32, [k]))
        return vector

    def when(self, condition: Handle, body: Callable[[], Any], otherwise: Any) -> Any:
        branch = scf.IfOp(condition, [handle.type for handle in otherwise], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp(body())
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp(otherwise)
        return list(branch.results)

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        state_types = [handle.type for handle in state]
        loop = scf.WhileOp(state_types, state)
        before, after = (region.blocks.append(*state_types) for region in (loop.before, loop.after))
        with ir.InsertionPoint(before):
            scf.ConditionOp(*body(list(before.arguments)))
        with ir.InsertionPoint(after):
            scf.YieldOp(list(after.arguments))
        return list(loop.results)

    def offset(self, pointer: Handle, nbytes: Handle) -> Handle:
        return llvm_ptr_add_bytes(pointer, nbytes)

    def address(self, pointer: Handle) -> Handle:
        return llvm.ptrtoint(machine_type(int64), pointer)

    def _pointer_in(self, pointer: Handle, space: str) -> Handle:
        wanted = llvm.PointerType.get(ADDRESS_SPACES[space])
        return pointer if pointer.type == wanted else llvm.addrspacecast(wanted, pointer)

    def address_in(self, pointer: Handle, space: str) -> Handle:
        return self.address(self._pointer_in(pointer, space))

    def load(self, pointer: Handle, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        pointer, nbytes = self._pointer_in(pointer, space), scalar.bits // 8 * lanes
        return llvm.load(machine_type(scalar, lanes), pointer, alignment=nbytes)

    def store(self, pointer: Handle, handle: Handle, space: str, edge: bool) -> None:
        llvm.store(handle, self._pointer_in(pointer, space), alignment=_nbytes(handle))

    def ptx(
        self, text: str, constraints: str, results: list[Scalar], operands: list[Handle], pure: bool
    ) -> list[Handle]:
        members = [machine_type(scalar) for scalar in results]
        result = llvm.StructType.get_literal(members) if len(members) > 1 else (*members, None)[0]
        statement = llvm.inline_asm(result, operands, text, constraints, has_side_effects=not pure)
        if len(members) > 1:
            return [llvm.extractvalue(member, statement, [k]) for k, member in enumerate(members)]
        return [statement] * len(members)

    def _declare(self, name: str, create: Callable[[], Any]) -> None:
        module = self.lowering.mlir_gpu_module
        if name not in ir.SymbolTable(module.operation):
            with ir.InsertionPoint.at_block_begin(module.bodyRegion.blocks[0]):
                create()

    def call(self, name: str, result: Scalar | None, operands: list[Handle]) -> Handle:
        results = [machine_type(result)] if result else []
        signature = ir.FunctionType.get([operand.type for operand in operands], results)
        self._declare(name, lambda: func.FuncOp(name, signature, visibility="private"))
        return func.call(results, name, operands)

    def shared_pointer(self, address: Handle) -> Handle:
        pointer = llvm.inttoptr(llvm.PointerType.get(ADDRESS_SPACES["shared"]), address)
        return self._pointer_in(pointer, "generic")

    def local_words(self, count: int) -> Handle:
        with ir.InsertionPoint.at_block_begin(self.lowering.mlir_funcOp.entry_block):
            words = ir.Type.parse(f"!llvm.array<{count} x i32>")
            slot = llvm.alloca(llvm.PointerType.get(), self.constant(int64, [1]), words)
            for k in range(count):
                word = self.offset(slot, self.constant(int64, [4 * k]))
                llvm.store(self.constant(int32, [0]), word)
        return slot

    def _global(self, name: str, nbytes: int, space: str, **details: Any) -> Handle:
        contents = ir.Type.parse(f"!llvm.array<{nbytes} x i8>")
        linkage, number = ir.Attribute.parse("#llvm.linkage<internal>"), ADDRESS_SPACES[space]
        self._declare(
            name, lambda: llvm.GlobalOp(contents, name, linkage, addr_space=number, **details)
        )
        return self._pointer_in(llvm.mlir_addressof(llvm.PointerType.get(number), name), "generic")

    def shared_memory(self, nbytes: int, align_bytes: int, name: str = "") -> Handle:
        name = name or f"memspace_shared_{next(_serial_numbers)}"
        return self._global(name, nbytes, "shared", alignment=align_bytes)

    def global_memory(self, name: str, contents: bytes) -> Handle:
        value = ir.StringAttr.get(contents)
        return self._global(name, len(contents), "global", alignment=128, value=value)

    def at_exits(self, emit: Callable[[], None], block_labels: Sequence[int]) -> None:
        lowering, next_step = self.lowering, self.lowering.lower_capi_thunks

        def add_exits() -> None:
            endings = [block.operations[-1] for block in lowering.mlir_funcOp.body.blocks]
            returns = [op for op in endings if op.operation.name.endswith(".return")]
            for op in [*returns, *(lowering.blkmap[label].operations[0] for label in block_labels)]:
                with ir.InsertionPoint(op), op.location:
                    emit()
            next_step()

        lowering.lower_capi_thunks = add_exits

    def tuple_items(self, tuple_type: Any, handle: Handle) -> Sequence[Handle]:
        return handle

    def number(self, numba_type: Any, handle: Handle) -> Handle:
        """Arguments arrive uncast: an integer may be an `index`, or narrower than its type."""
        wanted = self.lowering.get_mlir_type(numba_type)
        is_truth = handle.type == ir.IntegerType.get_signless(1)
        return convert(handle, wanted, signed=getattr(numba_type, "signed", True) and not is_truth)

    def array_parts(self, array_type: Any, item: Scalar, handle: Handle) -> Any:
        rank, long = array_type.ndim, machine_type(int64)
        unit_bytes = ArrayStorageLayout(array_type).unit_bytes
        layout = memref.extract_strided_metadata(handle)
        extents = [arith.index_cast(long, extent) for extent in list(layout)[2:]]
        unit = self.constant(int64, [unit_bytes])
        strides = [arith.muli(stride, unit) for stride in extents[rank:]]
        return memref_data_pointer(handle, unit_bytes=unit_bytes), extents[:rank], strides

    def _variable_of(self, numba_type: Any, handle: Handle = None) -> Any:
        name = f"$memspace_{next(_serial_numbers)}"
        self.lowering.fndesc.typemap[name] = numba_type
        if handle is not None:
            self.lowering.varmap[name] = handle
        return numba_ir.Var(None, name, self.lowering.loc)

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        return not (
            self.lowering.get_registered_builder(self._variable_of(callee, callee), signature)
            or self.lowering.context.get_overload_builder(callee, signature, signature.args, {})
        )

    def call_function(self, callee: Any, handle: Handle, signature: Any, operands: Any) -> Handle:
        result = self._variable_of(signature.return_type)
        function = self._variable_of(callee, getattr(callee, "dispatcher", handle))
        arguments = [self._variable_of(*operand) for operand in operands]
        self.lowering.lower_call_expr_assign(result, function, arguments, [])
        return self.lowering.load_var(result)

    def make_tuple(self, tuple_type: Any, handles: Sequence[Handle]) -> Handle:
        return tuple(handles)

    def make_array(self, array_type: Any, array: NewArray) -> Handle:
        shape = array.shape
        data = self.shared_memory(math.prod(shape) * array.scalar.dtype.itemsize, array.align_bytes)
        numbers: dict[tuple[int, ...], int] = {(2,): 0}
        for axis, extent in enumerate(shape):
            numbers |= {(3, axis): extent, (4, axis): math.prod(shape[axis + 1 :])}
        fields: dict[tuple[int, ...], Handle] = {(0,): data, (1,): data}
        fields |= {place: self.constant(int64, [n]) for place, n in numbers.items()}
        descriptor = llvm.mlir_undef(memref_descriptor_type(len(shape)))
        for place, field in fields.items():
            descriptor = llvm.insertvalue(descriptor, field, list(place))
        wanted = self.lowering.get_mlir_type(array_type)
        return builtin.unrealized_conversion_cast([wanted], [descriptor])

    def record_pointer(self, handle: Handle) -> Handle:
        return handle

    def make_record(self, record_type: Any, pointer: Handle) -> Handle:
        return pointer

    def make_placeholder(self, numba_type: Any) -> Handle:
        return ir.NoneType.get() if str(numba_type) == "none" else self.constant(uint8, [0])
