"""Pointers, arrays, and single accesses to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..markers import EDGE
from ..scalars import Scalar, boolean, int64, uint32, unsigned
from .builder import Handle, builder, gpu, on_gpu
from .flow import when
from .ptx import ptx
from .values import Number, Value, as_value, concat, constant, convert


@dataclass(frozen=True, eq=False)
class Pointer:
    """A generic pointer to bytes."""

    base: Handle
    offset: Number = 0  # in bytes. Kept apart, the compiler can see what it does to alignment.

    def __add__(self, nbytes: Number) -> Pointer:
        return Pointer(self.base, self.offset + convert(nbytes, int64))

    @property
    def handle(self) -> Handle:
        if isinstance(self.offset, int) and self.offset == 0:
            return self.base
        return builder().offset(self.base, as_value(self.offset, int64).handle)

    @property
    def address(self) -> Number:
        address = builder().address(self.handle)
        return address if isinstance(address, int) else Value.of(int64, address)

    def misalignment(self, nbytes: int, space: str = "generic") -> Number:
        """The bytes past the last multiple of a power of two."""
        if nbytes == 1:
            return 0
        # Only in its own space does the compiler know a shared array's alignment.
        base = Pointer(self.base)
        address = base.operand(space) if space == "shared" and on_gpu() else base.address
        if isinstance(address, Value) or isinstance(self.offset, Value):
            return ((convert(address, uint32) + convert(self.offset, uint32)) & nbytes - 1).to(
                int64
            )
        return address + self.offset & nbytes - 1

    def is_in(self, space: str) -> Value:
        """On the GPU, whether this points into `space`. It folds once the array is known."""
        return Value.of(boolean, gpu().call(f"llvm.nvvm.isspacep.{space}", boolean, [self.base]))

    def operand(self, space: str) -> Value:
        """The address as inline PTX takes it, for an instruction that names `space`."""
        if space == "generic":
            return self.address
        address = Value.of(int64, gpu().address_in(self.handle, space))
        return address.to(uint32) if space == "shared" else address


@dataclass(frozen=True, eq=False)
class Array:
    """An array argument. Its extents are int64s, or Python ints where they are known."""

    dtype_name: str
    item_bytes: int
    writable: bool
    data: Pointer
    shape: tuple[Number, ...]
    stride_bytes: tuple[Number, ...]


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


def load(pointer: Pointer, nbytes: int, route: Route = PLAIN, where: Number = True) -> Value:
    """`nbytes` as words, in the widest accesses that divide them; zeros where `where` is false."""
    width = route.width_bytes(nbytes)
    unit, lanes = unsigned(min(width, 4) * 8), max(width // 4, 1)
    if route.hints and route.space == "generic" and on_gpu():
        is_global = pointer.is_in("global")
        hinted = load(pointer, nbytes, replace(route, space="global"), is_global & where)
        return hinted | load(pointer, nbytes, replace(route, hints=()), ~is_global & where)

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
        is_global = pointer.is_in("global")
        store(pointer, words, nbytes, replace(route, space="global"), is_global & where)
        return store(pointer, words, nbytes, replace(route, hints=()), ~is_global & where)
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
