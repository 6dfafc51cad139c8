"""The rare paths of a masked call: a misaligned run, and lanes taken one by one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..vector.emit.builder import on_gpu
from ..vector.emit.flow import loop
from ..vector.emit.funnel import shift_down
from ..vector.emit.memory import Pointer, Route, load, store
from ..vector.emit.values import Number, Value, as_value, clamp, concat, convert, select
from ..vector.lanes import WORD_BITS, Lanes
from ..vector.packings import Packing
from ..vector.scalars import Scalar, int64, uint32, uint64
from .rows import Row

_MAX_UNROLLED_LANES = 16


def load_shifted(
    start: Pointer, nbytes: int, skipped_bits: Number, route: Route, where: Number = True
) -> Value:
    """`nbytes` that begin some bits into an aligned access: one more such access, and a shift."""
    words = load(start, nbytes + route.max_bytes, route, where)
    return shift_down(words, skipped_bits, route.max_bytes * 8)


def store_shifted(start: Pointer, words: Value, unit_bytes: int, route: Route) -> None:
    """Words for an address aligned only to `unit_bytes`: whole words, and pieces at the ends."""
    lead_bytes = -start.misalignment(4, route.space) & 3
    padded = concat([words, words[:1]])
    aligned = shift_down(padded, lead_bytes * 8, WORD_BITS)
    body = Pointer(start.handle) + lead_bytes
    for k in range(words.lanes - 1):
        store(body + 4 * k, aligned[k], 4, route)
    # What is left is one word's worth: its low bytes end the run, and its high bytes start it.
    rest, tail = aligned[words.lanes - 1], body + 4 * (words.lanes - 1)
    store(tail, rest, 4, route, lead_bytes == 0)
    store(tail, rest, 2, route, (lead_bytes == 1) | (lead_bytes == 2))
    store(body + -2, rest >> 16, 2, route, lead_bytes >= 2)
    if unit_bytes == 1:
        store(start, words[0], 1, route, (lead_bytes & 1) == 1)
        store(
            start + (4 * words.lanes - 1),
            words[words.lanes - 1] >> 24,
            1,
            route,
            (lead_bytes & 1) == 1,
        )


def store_wrapped(
    start: Pointer, words: Value, room_bytes: Number, row_bytes: int, unit_bytes: int, route: Route
) -> None:
    """One aligned access's words. Those past `room_bytes`, a unit or more, go `row_bytes` earlier.

    Each store takes the half of what is left that does not hold the room's last unit.
    """
    last, nbytes = room_bytes - unit_bytes, words.lanes * 4
    while nbytes > unit_bytes:
        nbytes //= 2
        count = nbytes // 4
        lower, upper = (words[:count], words[count:]) if count else (words, words >> nbytes * 8)
        is_in_upper = (last & nbytes) != 0
        offset = (last & -nbytes) + select(is_in_upper, -nbytes, nbytes - row_bytes)
        store(start + offset, select(is_in_upper, lower, upper), nbytes, route)
        words = select(is_in_upper, upper, lower)
    store(start + last, words, nbytes, route)


@dataclass(frozen=True)
class Window:
    """`count` lanes from `first`, which starts a byte. `low` to `high` are touched: at least one.

    They move a scalar or a byte at a time, and in a loop unless they are few: the edge of an array
    deserves little code.
    """

    row: Row
    scalar: Scalar
    packing: Packing
    route: Route
    count: int
    first: Number
    low: Number
    high: Number

    @property
    def unit(self) -> Scalar:
        return self.scalar.code

    def _for_units(self, move: Callable[..., Any], state: Value | None) -> Any:
        """`state = move(number, pointer, where, state)` for each unit that has a touched lane."""
        start, stop, unit_lanes = self.low, self.high, self.unit.bits // self.scalar.bits
        if unit_lanes > 1:
            group_bytes = self.packing.group_bytes
            start = start // unit_lanes & -group_bytes
            stop = (stop + (unit_lanes * group_bytes - 1)) // unit_lanes & -group_bytes

        def pointer(number: Number) -> Pointer:
            index = self.first + convert(number, int64) * unit_lanes
            return self.row.run(index, self.unit.bits // 8)[0]

        if not on_gpu() or unit_lanes > 1 or self.count > _MAX_UNROLLED_LANES:
            return loop(start, stop, lambda k, state: move(k, pointer(k), True, state), state)
        # Unlike the loop's, these accesses are all in flight at once.
        touched = (1 << as_value(stop, uint32)) - (1 << as_value(start, uint32))
        place = pointer(0)
        for k in range(self.count):
            state = move(k, place, (touched & 1 << k) != 0, state)
            place = (
                Pointer(place.handle) + self.row.stride_bytes
                if self.row.stride_bytes is not None
                else pointer(k + 1)
            )
        return state

    def _merge(self, number: Number, touched: Value, kept: Callable[[Value], Value]) -> Value:
        """A byte's touched lanes from one word, and its others from `kept(mask of the touched)`."""
        if self.scalar.bits >= 8:
            return touched
        group_bits, byte = self.packing.group_bytes * 8, number & self.packing.group_bytes - 1

        def below(lane: Number) -> Value:
            bits = clamp(lane * self.scalar.bits - (number - byte) * 8, 0, group_bits)
            return ((1 << as_value(bits, uint64)) - 1).to(uint32)

        mask = self.packing.to_stored(below(self.high) & ~below(self.low))
        mask = mask >> convert(byte * 8, uint32) & 0xFF
        return touched & mask | kept(mask) & ~mask

    def _units(self, words: Value) -> Lanes:
        return Lanes(self.unit, words.lanes * WORD_BITS // self.unit.bits, words)

    def load(self, filled: Value) -> Value:
        """The words, in logical order, with those of `filled` in the lanes that are not touched."""

        fill = self._units(filled).get(0).words

        def move(number: Number, pointer: Pointer, where: Number, words: Value) -> Value:
            loaded = load(pointer, self.unit.bits // 8, self.route, where)
            unit = select(where, self._merge(number, loaded, lambda _: filled[0]), fill)
            return self._units(words).replace(number, Lanes(self.unit, 1, unit)).words

        return self.packing.to_logical(self._for_units(move, filled))

    def store(self, stored_words: Value, write: Callable[..., None]) -> None:
        def move(number: Number, pointer: Pointer, where: Number, state: None) -> None:
            def held(mask: Value) -> Value:  # a byte that `end` cuts keeps its other bits
                return load(pointer, 1, replace(self.route, hints=()), mask != 0xFF)

            unit = self._merge(number, self._units(stored_words).get(number).words, held)
            write(pointer, unit, where=where)

        self._for_units(move, None)
