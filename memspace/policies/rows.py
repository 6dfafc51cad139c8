"""From an array and an index to an address, with every check on the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..vector.conversions import from_number
from ..vector.emit.builder import on_gpu
from ..vector.emit.checks import Rule, check
from ..vector.emit.memory import Array, Pointer
from ..vector.emit.records import Record
from ..vector.emit.values import Number, Value, convert, either, greater, in_range, lesser
from ..vector.errors import UsageError
from ..vector.lanes import Lanes
from ..vector.scalars import Scalar, bin1, boolean, int64, uint64
from ..vector.vectors import is_integer

# No array is this long, and an index clamped to it can be added to without overflow.
FAR = 1 << 62


@dataclass(frozen=True)
class Caller:
    """The operation that is reaching into an array: its name for errors, and its rules."""

    name: str
    scalar: Scalar
    space: str
    writes: bool
    checked: bool

    def check(self, *rules: Rule, at_once: bool = False, never_folds: bool = False) -> Number:
        if not self.checked:
            return True
        return check(*rules, prefix=f"{self.name}: ", at_once=at_once, never_folds=never_folds)

    def refuse(self, sentence: str) -> UsageError:
        return UsageError(f"{self.name}: {sentence}")

    def integer(self, number: Any, role: str) -> Number:
        """An integer argument as an int64."""
        if not is_integer(number):
            kind = number.scalar if isinstance(number, Value) else number
            raise self.refuse(f"{role} is {kind!r}, but must be an integer.")
        if isinstance(number, int):
            return max(-FAR, min(number, FAR))
        return (lesser(number, FAR) if number.scalar is uint64 else number).to(int64)

    def condition(self, where: Any) -> Number:
        if isinstance(where, bool) or (isinstance(where, Value) and where.scalar is boolean):
            return where
        if not is_integer(where):
            raise self.refuse(f"where is {where!r}, but must be one condition for the whole call.")
        return where != 0

    def fill(self, number: Any, scalar: Scalar) -> Lanes:
        """A masked load's `fill`, which stands where other libraries take a mask."""
        is_condition = isinstance(number, bool) or getattr(number, "scalar", None) is boolean
        if is_condition and scalar is not bin1:
            raise self.refuse(
                "fill is a condition, but must be a number. A masked call takes a mask as where=."
            )
        return from_number(number, scalar, f"{self.name}: fill")

    def coordinates(self, array: Any, index: Any) -> tuple[Number, ...]:
        """An index as int64s, once the array is known to suit this operation."""
        if isinstance(array, RowSource):
            array.admit(self)
        else:
            self._admit(array)
        if isinstance(index, list):
            raise self.refuse("the index is a list, but must be an integer or a tuple of them.")
        parts = index if isinstance(index, tuple) else (index,)
        if len(parts) != len(array.shape) or not parts:
            raise self.refuse(
                f"the index has {len(parts)} parts and the array {len(array.shape)} dimensions: "
                "give one integer for each, in a tuple."
            )
        return tuple(self.integer(part, "the index") for part in parts)

    def _admit(self, array: Any) -> None:
        if not isinstance(array, Array):
            raise self.refuse(f"the first argument is {array!r}, but must be an array.")
        if not self.scalar.is_held_by(array.dtype_name):
            raise self.refuse(
                f"the array holds {array.dtype_name}, but this needs {self.scalar.holders}: make "
                "the policy for the array's dtype, or pass a view."
            )
        if self.writes and not array.writable:
            raise self.refuse("the array is read-only: pass a writable one.")
        if self.space != "generic" and self.checked:
            sentence = (
                f"the array is not in {self.space} memory: give the policy the array's space, or "
                "leave the space out."
            )
            self.check(Rule(array.data.may_be_in(self.space), ValueError, sentence), at_once=True)

    def admit_value(self, value: Any, wanted: Any) -> None:
        given = value.type if isinstance(value, Record) else "a number"
        if given != wanted:
            raise self.refuse(
                f"the value is {given}, not {wanted}, and a store never converts: use astype, or "
                "the policy's access_type to make one."
            )

    def check_visible(self, pointer: Pointer) -> None:
        """For instructions that reach global and shared memory alone."""
        if self.space == "generic" and on_gpu():
            is_visible = pointer.is_in("global") | pointer.is_in("shared")
            sentence = "the array is local or constant, but must be in global or shared memory."
            self.check(Rule(is_visible, ValueError, sentence), at_once=True)


def fits(start: Number, span: int, extent: Number) -> Number:
    """Whether `span` entries from `start` lie within an axis."""
    return in_range(start, greater(extent - (span - 1), 0))


def axis_rules(array: Any, leading: tuple[Number, ...]) -> list[Rule]:
    """That the coordinates before the last are in bounds."""
    return [
        Rule(
            in_range(coordinate, extent),
            IndexError,
            f"the index is out of bounds on axis {axis}, where nothing is masked: guard the call, "
            "or give where= to one that takes it.",
            detail=(" It is {}, and the axis has {} entries.", coordinate, extent),
        )
        for axis, (coordinate, extent) in enumerate(zip(leading, array.shape, strict=False))
    ]


def bytes_before(index: Number, scalar: Scalar) -> Number:
    """The byte of a row in which a scalar starts."""
    if scalar.bits >= 8:
        return index * (scalar.bits // 8)
    return index >> (8 // scalar.bits).bit_length() - 1


class Row:
    """The scalars along the last axis, at given coordinates on the others."""

    length: Number  # in scalars
    space: str
    stride_bytes: Number = None  # from item to item, where that is the same all along

    def run(self, index: Number, nbytes: int) -> tuple[Pointer, Number]:
        """Where `nbytes` from a scalar start, and whether they are contiguous."""
        raise NotImplementedError

    def misalignment(self, pointer: Pointer, nbytes: int) -> Number:
        return pointer.misalignment(nbytes, self.space)

    def is_regular(self, index: Number, nbytes: int) -> Number:
        """Whether the accesses after one at `index` are as contiguous and aligned as it is."""
        raise NotImplementedError


class RowSource(Record):
    """A record that policies take in place of an array. It has a `shape`, in scalars."""

    def admit(self, caller: Caller) -> None:
        """Refuse a caller that it does not suit."""
        raise NotImplementedError

    def admit_run(self, caller: Caller, nbytes: int, everywhere: bool = True) -> None:
        """Refuse accesses longer than its contiguous runs, or not aligned `everywhere`."""
        raise NotImplementedError

    def row(self, leading: tuple[Number, ...]) -> Row:
        raise NotImplementedError

    def pointer(self, coordinates: tuple[Number, ...], step: tuple[int, ...] = ()) -> Pointer:
        """The byte at some coordinates, and a constant step from there along the last axes."""
        raise NotImplementedError

    def as_array(self, caller: Caller) -> Array:
        """For instructions that know only strides."""
        raise NotImplementedError


class ArrayRow(Row):
    def __init__(self, array: Array, leading: tuple[Number, ...], caller: Caller) -> None:
        self.array, self.scalar, self.space = array, caller.scalar, caller.space
        strides = zip(leading, array.stride_bytes, strict=False)
        self.start = array.data + sum(coordinate * stride for coordinate, stride in strides)
        self.length = array.shape[-1] * (array.item_bytes * 8 // self.scalar.bits)
        self.stride_bytes = array.stride_bytes[-1]
        self.is_contiguous = self.stride_bytes == array.item_bytes

    def run(self, index: Number, nbytes: int) -> tuple[Pointer, Number]:
        position = bytes_before(index, self.scalar)
        if nbytes * 8 == self.scalar.bits:
            return self.start + index * self.stride_bytes, True
        item_bytes, stride = self.array.item_bytes, self.stride_bytes
        if item_bytes % nbytes or self.is_contiguous is True:
            return self.start + position, self.is_contiguous
        item, within = position >> item_bytes.bit_length() - 1, position & item_bytes - 1
        in_one_item = nbytes == 1 or within <= item_bytes - nbytes
        return self.start + (item * stride + within), self.is_contiguous | in_one_item

    def is_regular(self, index: Number, nbytes: int) -> Number:
        misfit = self.start.misalignment(nbytes, self.space) | self.stride_bytes & nbytes - 1
        return either(self.is_contiguous, misfit == 0)

    def misalignment(self, pointer: Pointer, nbytes: int) -> Number:
        if nbytes <= 16 or on_gpu():
            return super().misalignment(pointer, nbytes)
        # NumPy aligns to 16 bytes: take the array to start where the GPU's allocator would put it.
        return convert(pointer.address - (self.array.data.address & -16), int64) & nbytes - 1


def whole_items_rule(row: Row, scalar: Scalar) -> Rule:
    """That each scalar is aligned to its own size, which no access can do without."""
    nbytes, holds = scalar.unit_bytes, True
    if isinstance(row, ArrayRow) and nbytes > 1:
        misfit = row.array.data.misalignment(nbytes, row.space)
        for stride in row.array.stride_bytes:
            misfit |= stride & nbytes - 1
        holds = misfit == 0
    return Rule(
        holds,
        ValueError,
        f"the array's items are misaligned: even a masked call needs each on a multiple of its "
        f"{nbytes} bytes. Use a copy, or load it as uint8 and view the vector.",
    )


def open_row(caller: Caller, array: Any, leading: tuple[Number, ...]) -> Row:
    return array.row(leading) if isinstance(array, RowSource) else ArrayRow(array, leading, caller)
