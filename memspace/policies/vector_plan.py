"""The plan for a thread's own run of scalars."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..vector.arch import Needs
from ..vector.emit.builder import builder, require
from ..vector.emit.checks import Rule
from ..vector.emit.flow import when
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Pointer, Route, load, store
from ..vector.emit.ptx import pinned
from ..vector.emit.values import (
    Number,
    Value,
    as_value,
    clamp,
    convert,
    either,
    greater,
    negate,
)
from ..vector.errors import PolicyError
from ..vector.host_memory import alignment_bytes
from ..vector.lanes import WORD_BITS, Lanes
from ..vector.packings import LOW_FIRST, find_packing
from ..vector.scalars import Scalar, int32, uint32
from ..vector.vectors import Vector, VectorValue
from .cache_hints import CACHE_HINTS
from .edges import Window, load_shifted, store_shifted
from .plan import Plan, Request
from .rows import (
    ArrayRow,
    Row,
    RowSource,
    axis_rules,
    bytes_before,
    fits,
    open_row,
    whole_items_rule,
)
from .spaces import FragmentKind, MemorySpace

MAX_ACCESS_BYTES = 256
WIDTH_NEEDS = {1: Needs(), 2: Needs(), 4: Needs(), 8: Needs(), 16: Needs(), 32: Needs(100)}


@dataclass(frozen=True)
class Site:
    """A masked call's arguments, made sense of."""

    array: Any
    leading: tuple[Number, ...]
    row: Row
    index: Number
    begin: Number
    end: Number
    where: Number
    pointer: Pointer
    is_interior: Number  # every lane is wanted, and they are contiguous
    is_fast: Number  # and aligned too


class VectorPlan(Plan):
    kind = FragmentKind.SCALAR
    access_type: Vector
    writes_plain_bytes = True  # so a store may be cut anywhere

    def __init__(self, request: Request) -> None:
        if not isinstance(request.scalar, Scalar) or request.space is MemorySpace.TENSOR:
            what = "Tensor memory" if isinstance(request.scalar, Scalar) else "A packed word"
            raise PolicyError(f"{what} is for matrix fragments: add fragment=.")
        self.request, self.scalar = request, request.scalar
        self.packing = find_packing(request.packing, self.scalar)
        self.access_size = request.access_size or max(request.max_bytes, 16) * 8 // self.scalar.bits
        # The lanes of the smallest piece of memory that can be addressed.
        self.group_lanes = max(self.packing.group_bytes * 8 // self.scalar.bits, 1)
        self._refuse_bad_size()
        self.access_type = Vector(self.scalar, self.access_size)
        self.nbytes = max(self.access_type.nbytes, self.packing.group_bytes)
        self.route = Route(request.space.value, request.cache, request.max_bytes)
        self.width_bytes = self.route.width_bytes(self.nbytes)

    def _refuse_bad_size(self) -> None:
        request, size = self.request, self.access_size
        name = f"{request.policy_name}({self.scalar}, {size})"
        if size % self.group_lanes and (request.writes or size > 1):
            unit = "bytes" if self.packing.group_bytes == 1 else f"{self.packing.name} words"
            reason = ", which two threads must never share" * request.writes
            raise PolicyError(
                f"{name} moves {size * self.scalar.bits} bits, but an access moves whole {unit}"
                f"{reason}: make access_size a multiple of {self.group_lanes}."
            )
        if size * self.scalar.bits > MAX_ACCESS_BYTES * 8:
            raise PolicyError(
                f"{name} moves {size * self.scalar.bits // 8} bytes, but a policy moves at most "
                f"{MAX_ACCESS_BYTES}: access_size counts scalars. Make several calls."
            )
        if request.max_bytes * 8 < self.scalar.bits:
            raise PolicyError(
                f"max_bytes={request.max_bytes} would split a {self.scalar}: raise it."
            )
        if request.max_bytes == 32 and request.space is not MemorySpace.GLOBAL:
            raise PolicyError("max_bytes=32 is for global memory alone: add space='global'.")

    @property
    def instructions(self) -> str:
        opcode = self.route.opcode("st" if self.request.writes else "ld", self.width_bytes)
        count = self.nbytes // self.width_bytes
        return opcode if count == 1 else f"{count} x {opcode}"

    def __str__(self) -> str:
        return (
            f"{self.access_size} x {self.scalar} is a {self.nbytes}-byte vector, moved by "
            f"{self.instructions} at a {self.width_bytes}-byte boundary."
        )

    def _open(self, array: Any, index: Any) -> tuple[tuple[Number, ...], Row, Number, Number]:
        """The leading coordinates, the row, the index in it and its usable length."""
        require(WIDTH_NEEDS[self.width_bytes], "A 32-byte access", "Leave max_bytes out.")
        for hint in self.route.hints:
            require(CACHE_HINTS[hint].needs, f"cache={hint!r}", "Leave it out.")
        *leading, last = self.caller.coordinates(array, index)
        if isinstance(array, RowSource):
            array.admit_run(self.caller, self.nbytes, everywhere=False)
        row = open_row(self.caller, array, tuple(leading))
        length = row.length if self.packing.group_bytes == 1 else row.length & -self.group_lanes
        return tuple(leading), row, last, length

    def _run(self, row: Row, index: Number) -> tuple[Pointer, Number]:
        first = index if self.packing.group_bytes == 1 else index & -self.group_lanes
        return row.run(first, self.nbytes)

    def _skew(self, index: Number) -> Number:
        """The lanes between the start of a byte, or of a packing's word, and an index."""
        return index & self.group_lanes - 1 if self.group_lanes > 1 else 0

    def _misfit(self, row: Row, pointer: Pointer, index: Number) -> Number:
        """Zero where the access is aligned."""
        skew = self._skew(index) if self.access_size > 1 else 0
        return row.misalignment(pointer, self.width_bytes) | skew

    def locate(self, array: Any, index: Any) -> tuple[Pointer, Number, Number]:
        """An exact access: its place, its index in the row and whether it passed its checks."""
        leading, row, index, length = self._open(array, index)
        pointer, is_contiguous = self._run(row, index)
        in_bounds = Rule(
            fits(index, self.access_size, length),
            IndexError,
            f"the {self.access_size} scalars at index {{}} are out of bounds: an exact call needs "
            "them all inside the row. Guard the call, or use .masked.",
            index,
            (" The row has {} scalars.", length),
        )
        contiguous = Rule(
            is_contiguous,
            ValueError,
            "the last axis is strided or swizzled here, but an exact call needs its scalars "
            "contiguous: use .masked, or a contiguous copy.",
        )
        aligned = Rule(
            self._misfit(row, pointer, index) == 0,
            ValueError,
            "the access at index {} is misaligned: an exact call needs an address aligned to "
            f"{self.width_bytes} bytes, whatever the array's offset and pitch. Use .masked.",
            index,
        )
        rules = *axis_rules(array, leading), in_bounds, contiguous, aligned
        # Only a shared array's strides and alignment are known when compiling.
        never_folds = isinstance(row, ArrayRow) and self.caller.space != "shared"
        return pointer, index, self.caller.check(*rules, never_folds=never_folds)

    def site(
        self, array: Any, index: Any, end: Any, where: Any, begin: Number = 0, span: int = 0
    ) -> Site:
        """`begin` masks as `end` does. A `span` asks about that many scalars of such accesses."""
        leading, row, index, length = self._open(array, index)
        end = length if end is None else clamp(self.caller.integer(end, "end"), 0, length)
        where = self.caller.condition(where)
        pointer, is_contiguous = self._run(row, index)
        is_interior = where & fits(index, span or self.access_size, end) & is_contiguous
        if not isinstance(begin, int) or begin:
            is_interior &= index >= begin
        if self.request.checked:
            for rule in axis_rules(array, leading):
                is_interior &= rule.holds
        if self._takes_any_alignment(row):
            is_aligned = self._skew(index) == 0 if self.access_size > 1 else True
            is_aligned &= pointer.misalignment(self.scalar.unit_bytes) == 0
        else:
            is_aligned = self._misfit(row, pointer, index) == 0
        if span:
            is_aligned &= row.is_regular(index, self.nbytes)
        is_fast = is_interior & is_aligned
        return Site(
            array, leading, row, index, greater(begin, 0), end, where, pointer, is_interior, is_fast
        )

    def _takes_any_alignment(self, row: Row) -> bool:
        # Within one item of a strided array, only an aligned access is known to be contiguous.
        in_one_item = isinstance(row, ArrayRow) and row.array.item_bytes % self.nbytes == 0
        return builder().takes_any_alignment and not in_one_item

    def _open_window(self, site: Site, skew: Number, *rules: Rule) -> tuple[Window, Number]:
        """An edge call's lanes, and whether it has any to touch and has passed its checks."""
        index = pinned(site.index)  # or a loop around the call would keep this path's numbers
        low, high = (
            convert(clamp(bound - index, 0, self.access_size), int32)
            for bound in (site.begin, site.end)
        )
        whole_items = whole_items_rule(site.row, self.scalar)
        whole_items = whole_items._replace(holds=either(low >= high, whole_items.holds))
        valid = self.caller.check(*axis_rules(site.array, site.leading), *rules, whole_items)
        route, shift = replace(self.route, edge=True), convert(skew, int32)
        lanes = self.access_size, index - skew, low + shift, high + shift
        window = Window(site.row, self.scalar, self.packing, route, *lanes)
        # A lone scalar that has missed the fast path is outside the array, or an error.
        is_lone = self.access_size == 1 and self.nbytes == self.scalar.unit_bytes
        return window, not is_lone and valid & (low < high)

    def _read(self, pointer: Pointer, index: Number, where: Number = True) -> Value:
        words = self.packing.to_logical(load(pointer, self.nbytes, self.route, where))
        if self.access_size < self.group_lanes:
            words >>= as_value(self._skew(index) * self.scalar.bits, uint32)
        return words

    def _vector(self, words: Value) -> VectorValue:
        return VectorValue.of(Lanes.of_words(self.scalar, self.access_size, words))

    def load(self, array: Any, index: Any) -> VectorValue:
        return self._vector(self._read(*self.locate(array, index)))

    def load_masked(self, array: Any, index: Any, fill: Any, end: Any, where: Any) -> VectorValue:
        site = self.site(array, index, end, where)
        fill = self.caller.fill(fill, self.scalar)
        filled = fill.broadcast(self.access_size).words

        def by_lanes() -> Value:
            skew = self._skew(site.index)
            window, touches = self._open_window(site, skew)
            if self.group_lanes == 1:
                return when(touches, lambda: window.load(filled), filled)
            wider = fill.broadcast((len(filled) + 1) * WORD_BITS // self.scalar.bits).words
            words = when(touches, lambda: window.load(wider), wider)
            return shift_down(words, skew * self.scalar.bits, WORD_BITS)

        def at_edge() -> Value:
            words, is_done = self._load_misaligned(site, filled)
            return when(negate(is_done), by_lanes, words)

        words = when(site.is_fast, lambda: self._read(site.pointer, site.index), filled)
        return self._vector(when(negate(site.is_fast) & site.where, at_edge, words))

    def _load_misaligned(self, site: Site, filled: Value) -> tuple[Value, Number]:
        """Aligned loads around an interior run, where they stay inside its row."""
        row, width = site.row, min(self.width_bytes, 16)
        if not isinstance(row, ArrayRow) or self.nbytes <= row.array.item_bytes or width < 4:
            return filled, False
        if builder().takes_any_alignment and self.group_lanes == 1:
            return filled, False
        skew, skipped = self._skew(site.index), site.pointer.misalignment(width)
        start = bytes_before(site.index - skew, self.scalar) - skipped
        spare = bytes_before(row.length, self.scalar) - (self.nbytes + width)
        applies = site.is_interior & (start >= 0) & (start <= spare)
        applies &= (skipped & self.scalar.unit_bytes - 1) == 0
        if self.packing is not LOW_FIRST:
            applies &= skew == 0

        def shifted() -> Value:
            route = replace(self.route, max_bytes=width, edge=True)
            bits = skipped * 8 + skew * self.scalar.bits
            return self.packing.to_logical(
                load_shifted(row.start + start, self.nbytes, bits, route)
            )

        return when(applies, shifted, filled), applies

    def write(
        self, pointer: Pointer, words: Value, nbytes: int, route: Route, where: Number
    ) -> None:
        store(pointer, words, nbytes, route, where)

    def store(self, array: Any, index: Any, value: Any) -> None:
        self.admit(value)
        pointer, _, valid = self.locate(array, index)
        self.write(pointer, self.packing.to_stored(value.payload), self.nbytes, self.route, valid)

    def store_masked(
        self, array: Any, index: Any, value: Any, end: Any, where: Any, begin: Number = 0
    ) -> None:
        self.admit(value)
        site = self.site(array, index, end, where, begin)
        words = self.packing.to_stored(value.payload)

        def at_edge() -> None:
            when(negate(self._store_misaligned(site, words)), by_lanes)

        def by_lanes() -> None:
            unit = "byte" if self.packing.group_bytes == 1 else "word"
            own_bytes = Rule(
                self._skew(site.index) == 0,
                ValueError,
                f"index {{}} is misaligned, inside a {unit} that another thread may be writing: "
                f"start a store on a multiple of {self.group_lanes}.",
                site.index,
            )
            window, touches = self._open_window(site, 0, own_bytes)
            write = partial(self.write, nbytes=self.scalar.unit_bytes, route=window.route)
            when(touches, lambda: window.store(words, write))

        self.write(site.pointer, words, self.nbytes, self.route, site.is_fast)
        when(negate(site.is_fast) & site.where, at_edge)

    def _store_misaligned(self, site: Site, words: Value) -> Number:
        """Narrow scalars of an interior run go a word at a time. Says whether these did."""
        is_plain = self.writes_plain_bytes and not builder().takes_any_alignment
        if (
            not is_plain
            or self.scalar.unit_bytes >= 4
            or self.width_bytes < 8
            or not isinstance(site.row, ArrayRow)
        ):
            return False
        applies = site.is_interior & (self._skew(site.index) == 0)
        applies &= site.pointer.misalignment(self.scalar.unit_bytes) == 0
        route = replace(self.route, edge=True)
        when(applies, lambda: store_shifted(site.pointer, words, self.scalar.unit_bytes, route))
        return applies

    def overhang(self, array: Any, index: Any, align: Any) -> Number:
        """The scalars from the last multiple of `align` bytes up to `index`."""
        align_bytes = alignment_bytes(
            self.width_bytes if align is None else align, MAX_ACCESS_BYTES
        )
        _, row, index, _ = self._open(array, index)
        misalignment = row.misalignment(self._run(row, index)[0], align_bytes)
        return misalignment * 8 // self.scalar.bits + self._skew(index)
