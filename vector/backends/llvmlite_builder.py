"""What the builders of `njit` and numba-cuda share: both emit through llvmlite."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..emit.builder import Builder, Handle
from ..emit.memory import NewArray
from ..scalars import Scalar
from .llvm import binary_opcode, cast_opcode, predicate

BYTE, WORD, LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
BYTE_POINTER = BYTE.as_pointer()
_FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


def machine_type(scalar: Scalar, lanes: int = 1) -> ir.Type:
    element = _FLOATS[scalar.bits] if scalar.is_float else ir.IntType(scalar.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def lane_count(handle: Handle) -> int:
    return getattr(handle.type, "count", 1)


def _mask(picks: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(WORD, len(picks)), [WORD(pick) for pick in picks])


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
        return convert(handle, machine_type(target, lane_count(handle)))

    def bitcast(self, handle: Handle, target: Scalar, lanes: int) -> Handle:
        return self.code.bitcast(handle, machine_type(target, lanes))

    def shuffle(self, handles: Sequence[Handle], picks: Sequence[int]) -> Handle:
        code, sizes = self.code, [lane_count(handle) for handle in handles]
        if len(picks) == 1 or max(sizes) == 1:
            lanes = [(handle, k) for handle in handles for k in range(lane_count(handle))]
            picked = [
                handle if lane_count(handle) == 1 else code.extract_element(handle, WORD(k))
                for handle, k in (lanes[pick] for pick in picks)
            ]
            if len(picks) == 1 or len(handles) > 1:
                return picked[0] if len(picks) == 1 else self._gather(picked)
        width = max(sizes)
        places = [j * width + k for j, size in enumerate(sizes) for k in range(size)]
        vectors = [self._widen(handle, width) for handle in handles]
        while len(vectors) > 2:
            both = _mask(range(2 * lane_count(vectors[0])))
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [code.shuffle_vector(*pair, both) for pair in pairs]
        return code.shuffle_vector(vectors[0], vectors[-1], _mask([places[k] for k in picks]))

    def _gather(self, numbers: Sequence[Handle]) -> Handle:
        vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
        for k, number in enumerate(numbers):
            vector = self.code.insert_element(vector, number, WORD(k))
        return vector

    def _widen(self, handle: Handle, width: int) -> Handle:
        lanes = lane_count(handle)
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
        return self.code.ptrtoint(pointer, LONG)

    def number(self, numba_type: Any, handle: Handle) -> Handle:
        return handle

    def tuple_items(self, tuple_type: Any, handle: Handle) -> Sequence[Handle]:
        return cgutils.unpack_tuple(self.code, handle, len(tuple_type))

    def array_parts(self, array_type: Any, item: Scalar, handle: Handle) -> Any:
        array = self.context.make_array(array_type)(self.context, self.code, handle)
        shape, strides = (
            cgutils.unpack_tuple(self.code, part) for part in (array.shape, array.strides)
        )
        return self.code.bitcast(array.data, BYTE_POINTER), shape, strides

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        return False

    def call_function(self, callee: Any, handle: Handle, signature: Any, operands: Any) -> Handle:
        left = iter(operands)

        def argument(wanted: Any) -> Handle:
            if type(wanted).__name__.startswith("StarArg"):  # each compiler has its own classes
                return self.make_tuple(wanted, [argument(item) for item in wanted])
            given, operand = next(left, (None, None))
            if given is None:  # a default, whose value is in its type
                return self.context.get_constant_null(wanted)
            return self.context.cast(self.code, operand, given, wanted)

        arguments = [argument(wanted) for wanted in signature.args]
        return self.context.get_function(callee, signature)(self.code, arguments)

    def make_tuple(self, tuple_type: Any, handles: Sequence[Handle]) -> Handle:
        return self.context.make_tuple(self.code, tuple_type, handles)

    def make_array(self, array_type: Any, array: NewArray) -> Handle:
        item_bytes, shape = array.scalar.dtype.itemsize, array.shape
        data = self.shared_memory(math.prod(shape) * item_bytes, array.align_bytes)
        result = self.context.make_array(array_type)(self.context, self.code)
        self.context.populate_array(
            result,
            data=self.code.bitcast(data, result.data.type),
            shape=[LONG(extent) for extent in shape],
            strides=[LONG(math.prod(shape[k + 1 :]) * item_bytes) for k in range(len(shape))],
            itemsize=LONG(item_bytes),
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
