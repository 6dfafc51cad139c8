"""The builder of numba-cuda."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..emit.builder import Handle
from ..scalars import Scalar
from .llvm import ADDRESS_SPACES, Nvvm, target_arch
from .llvmlite_builder import BYTE, BYTE_POINTER, WORD, Llvmlite, lane_count, machine_type
from .stack import calling_objects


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
            pointer = self.code.addrspacecast(pointer, BYTE.as_pointer(number))
        return self.code.bitcast(pointer, pointee.as_pointer(number))

    def address_in(self, pointer: Handle, space: str) -> Handle:
        return self.address(self._pointer_in(pointer, space, BYTE))

    def load(self, pointer: Handle, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        typed = self._pointer_in(pointer, space, machine_type(scalar, lanes))
        return self.code.load(typed, align=scalar.bits // 8 * lanes)

    def store(self, pointer: Handle, handle: Handle, space: str, edge: bool) -> None:
        nbytes = getattr(handle.type, "element", handle.type).width // 8 * lane_count(handle)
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
        pointer = self.code.inttoptr(address, BYTE.as_pointer(ADDRESS_SPACES["shared"]))
        return self.code.addrspacecast(pointer, BYTE_POINTER)

    def local_words(self, count: int) -> Handle:
        slot = cgutils.alloca_once(self.code, ir.ArrayType(WORD, count))
        with self.code.goto_entry_block():
            return self.code.bitcast(slot, BYTE_POINTER)

    def _global(self, name: str, nbytes: int, space: str, align_bytes: int) -> ir.GlobalVariable:
        contents = ir.ArrayType(BYTE, nbytes)
        variable = ir.GlobalVariable(self.code.module, contents, name, ADDRESS_SPACES[space])
        variable.align, variable.initializer = align_bytes, contents(ir.Undefined)
        return variable

    def _generic(self, variable: ir.GlobalVariable) -> Handle:
        in_space = self.code.bitcast(variable, BYTE.as_pointer(variable.addrspace))
        return self.code.addrspacecast(in_space, BYTE_POINTER)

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
