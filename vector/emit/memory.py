"""Pointers, arrays, and single accesses to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..markers import EDGE
from ..scalars import Scalar, boolean, int64, uint32, unsigned
from .builder import Handle, builder, cpu, gpu, on_gpu
from .flow import when
from .ptx import instruction, ptx
from .values import Number, Value, as_value, concat, constant, convert


@dataclass(frozen=True, eq=False)
class Pointer:
    """A generic pointer to bytes."""

    # The parts are kept apart so that the compiler can see what each does to the alignment, and
    # the constant can become an instruction's own offset.
    base: Handle
    varying_bytes: Number = 0
    constant_bytes: int = 0

    def __add__(self, nbytes: Number) -> Pointer:
        if isinstance(nbytes, int):
            return Pointer(self.base, self.varying_bytes, self.constant_bytes + nbytes)
        return Pointer(self.base, self.varying_bytes + nbytes.to(int64), self.constant_bytes)

    @property
    def offset(self) -> Number:
        return self.varying_bytes + self.constant_bytes

    @property
    def handle(self) -> Handle:
        handle = self.base
        for nbytes in (self.varying_bytes, self.constant_bytes):
            if isinstance(nbytes, Value) or nbytes:
                handle = builder().offset(handle, as_value(nbytes, int64).handle)
        return handle

    @property
    def address(self) -> Number:
        address = builder().address(self.handle)
        return address if isinstance(address, int) else Value.of(int64, address)

    def misalignment(self, nbytes: int, space: str = "generic") -> Number:
        """The bytes past the last multiple of a power of two."""
        if nbytes == 1:
            return 0
        # Only in its own space does the compiler know a shared array's alignment.
        is_shared = space == "shared" and on_gpu()
        address = (
            Value.of(int64, gpu().address_in(self.base, space))
            if is_shared
            else Pointer(self.base).address
        )
        if isinstance(address, Value) or isinstance(self.offset, Value):
            return ((convert(address, uint32) + convert(self.offset, uint32)) & nbytes - 1).to(
                int64
            )
        return address + self.offset & nbytes - 1

    def is_in(self, space: str) -> Value:
        """On the GPU, whether this points into `space`. It folds once the array is known."""
        return Value.of(boolean, gpu().call(f"llvm.nvvm.isspacep.{space}", boolean, [self.base]))

    def may_be_in(self, space: str) -> Number:
        """The CPU has one space, but the simulator knows the shared arrays that we gave out."""
        if on_gpu():
            return self.is_in(space)
        thread = cpu().simulated_thread() if space == "global" else None
        return thread is None or thread.shared_place(self.address) is None

    def operand(self, space: str) -> Value:
        """The address as inline PTX takes it, for an instruction that names `space`."""
        if space == "generic":
            return self.address
        if space == "global":
            return Value.of(int64, gpu().address_in(self.handle, space))
        base = Value.of(int64, gpu().address_in(self.base, space)).to(uint32)
        # Seeing the alignment, LLVM would make the last addition an OR, which is no offset.
        hidden = instruction("mov.b32", uint32, base + convert(self.varying_bytes, uint32))
        return hidden + self.constant_bytes


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """An array argument. Its extents are int64s, or Python ints where they are known."""

    dtype_name: str
    item_bytes: int
    writable: bool
    data: Pointer
    shape: tuple[Number, ...]
    stride_bytes: tuple[Number, ...]

    def __repr__(self) -> str:
        return f"an array of {self.dtype_name}"


@dataclass(frozen=True, eq=False)
class NewArray:
    """An emitter's result that becomes a contiguous array in shared memory."""

    scalar: Scalar
    shape: tuple[int, ...]
    align_bytes: int


@dataclass(frozen=True)
class Route:
    """How accesses reach memory."""

    space: str = "generic"
    hints: tuple[str, ...] = ()  # PTX's qualifiers for global memory
    max_bytes: int = 16
    edge: bool = False  # on the rare path of a masked call

    def width_bytes(self, nbytes: int) -> int:
        """The widest access that divides `nbytes`."""
        return math.gcd(nbytes, self.max_bytes)

    def opcode(self, operation: str, width_bytes: int) -> str:
        space = [] if self.space == "generic" else [self.space]
        size = f"v{width_bytes // 4}.b32" if width_bytes > 4 else f"b{width_bytes * 8}"
        return ".".join([operation, *space, *self.hints, size])

    def needs_ptx(self, width_bytes: int) -> bool:
        """Plain LLVM accesses are better where they will do: their space is inferred."""
        return on_gpu() and (self.edge or bool(self.hints) or width_bytes > 16)

    def statement(self, operation: str, width_bytes: int, operands: str) -> str:
        return f"{self.opcode(operation, width_bytes)} {operands};" + f" {EDGE}\n" * self.edge


PLAIN = Route()
ORDERINGS = ("volatile", "relaxed.gpu")  # hints that change the meaning, in shared memory too


def _routes_by_space(pointer: Pointer, route: Route) -> list[tuple[Number, Route]]:
    """A hinted generic access, as one for each space with the hints that it takes."""
    is_global, is_shared = pointer.is_in("global"), pointer.is_in("shared")
    orderings = tuple(hint for hint in route.hints if hint in ORDERINGS)
    return [
        (is_global, replace(route, space="global")),
        (is_shared, replace(route, space="shared", hints=orderings)),
        (~(is_global | is_shared), replace(route, hints=())),
    ]


def load(pointer: Pointer, nbytes: int, route: Route = PLAIN, where: Number = True) -> Value:
    """`nbytes` as words, in the widest accesses that divide them; zeros where `where` is false."""
    width = route.width_bytes(nbytes)
    unit, lanes = unsigned(min(width, 4) * 8), max(width // 4, 1)
    if route.hints and route.space == "generic" and on_gpu():
        result = constant(uint32, 0, -(-nbytes // 4))
        for applies, own in _routes_by_space(pointer, route):
            result = when(applies, partial(load, pointer, nbytes, own, where), result)
        return result

    def piece(start: int) -> Value:
        if route.needs_ptx(width):
            text = route.statement("ld", width, "{{{out}}}, [{0}]" if lanes > 1 else "{out}, [{0}]")
            address = (pointer + start).operand(route.space)
            return ptx(text, address, lanes=lanes, where=where).to(unit)
        handle = builder().load((pointer + start).handle, unit, lanes, route.space, route.edge)
        return Value.of(unit, handle, lanes)

    def words() -> Value:
        pieces = concat([piece(start) for start in range(0, nbytes, width)])
        return pieces.to(uint32) if width == nbytes else pieces.padded(32 // unit.bits).view(uint32)

    if where is True or route.needs_ptx(width):
        return words()
    return when(where, words, constant(uint32, 0, -(-nbytes // 4)))


def store(
    pointer: Pointer, words: Value, nbytes: int, route: Route = PLAIN, where: Number = True
) -> None:
    """Write the low `nbytes` of `words`, in the widest accesses that divide them."""
    width = route.width_bytes(nbytes)
    unit, lanes = unsigned(min(width, 4) * 8), max(width // 4, 1)
    if route.hints and route.space == "generic" and on_gpu():
        for applies, own in _routes_by_space(pointer, route):
            when(applies, partial(store, pointer, words, nbytes, own, where))
        return
    units = words[:lanes].to(unit) if width == nbytes else words.view(unit)

    def write() -> None:
        for k in range(nbytes // width):
            target, piece = pointer + k * width, units[k * lanes : (k + 1) * lanes]
            if route.needs_ptx(width):
                text = route.statement("st", width, "[{0}], {{{1}}}" if lanes > 1 else "[{0}], {1}")
                ptx(text, target.operand(route.space), piece.to(uint32), where=where)
            else:
                builder().store(target.handle, piece.handle, route.space, route.edge)

    when(route.needs_ptx(width) or where, write)


def select_pointer(condition: Number, if_true: Pointer, if_false: Pointer) -> Pointer:
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    return Pointer(builder().select(condition.handle, if_true.handle, if_false.handle))


def in_own_space(
    pointer: Pointer, space: str, access: Callable[[str], Any], otherwise: Value | None = None
) -> Any:
    """`access(space)`, with a generic space narrowed to the pointer's: inline PTX infers none.

    The caller has checked that the pointer is global or shared.
    """
    if space != "generic" or not on_gpu():
        return access(space)
    result = when(pointer.is_in("shared"), lambda: access("shared"), otherwise)
    return when(pointer.is_in("global"), lambda: access("global"), result)
