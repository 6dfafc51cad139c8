"""The loops of `pack` and `unpack`: the kernels' own conversions, run over whole arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from .conversions import convert, read
from .emit.builder import cpu
from .emit.flow import for_each, when
from .emit.memory import Array, Pointer, Route, load, store
from .emit.values import Number, Value, as_value, clamp, concat, constant, greater, lesser, select
from .lanes import Lanes
from .operation import operation
from .packings import Packing
from .reductions import fold
from .scalars import Scalar, boolean, float64, int64, unsigned
from .static import Static

_CHUNK_BYTES = 256  # of the wider scalar
_COLUMN_CHUNK_BYTES = 512  # a group's rows share it
_LINE_BYTES = 64
_ALIGNED_CHUNKS = 4  # the fewest that repay the extra one that aligns them
_LONG_CALL_LANES = 1 << 16  # for fewer, letting other threads run costs as much as the work
_WHOLE = Route(max_bytes=1 << 12)
_NARROW_WIDTHS = (32, 8, 2, 1)  # in groups, for rows shorter than a chunk


@dataclass(frozen=True, eq=False)
class _Place:
    """Corresponding places in the two arrays."""

    values: Pointer
    packed: Pointer


# It gives integers that are not all zero if a value was lost, or None if none can be.
_Step = Callable[[_Place], Any]


@dataclass(frozen=True, eq=False)
class _Axis:
    extent: Number
    values_stride: Number
    packed_stride: Number

    def at(self, start: _Place, k: Number) -> _Place:
        return _Place(start.values + k * self.values_stride, start.packed + k * self.packed_stride)


@dataclass(frozen=True)
class Recode(Static):
    """Fills `packed` from `values`, or the reverse, along an axis.

    A call gives True if it failed: a value was lost, or a last axis is strided. It works on groups,
    the fewest scalars that fill bytes of their own.
    """

    plain: Scalar
    scalar: Scalar
    packing: Packing
    axis: int
    is_packing: bool

    @property
    def group_bytes(self) -> int:
        return max(self.packing.group_bytes, self.scalar.bits // 8)

    @property
    def group_lanes(self) -> int:
        return self.group_bytes * 8 // self.scalar.bits

    @operation
    def __call__(self, values: Array, packed: Array) -> Value:
        *axes, last = map(_Axis, values.shape, values.stride_bytes, packed.stride_bytes)
        axes.append(_Axis(last.extent, values.item_bytes, packed.item_bytes))  # as checked below
        rows, along, columns = axes[: self.axis], axes[self.axis], axes[self.axis + 1 :]
        start, item = _Place(values.data, packed.data), unsigned(packed.item_bytes * 8)

        def recode() -> Value:
            if columns:
                return self._down_columns(start, _merged(rows), along, columns, item)
            return self._along_rows(start, rows, along, item)

        def recode_if_dense() -> Value:
            is_dense = _is_dense(values) & _is_dense(packed)
            return when(is_dense, recode, constant(boolean, True))

        count = math.prod(values.shape)
        return cpu().without_gil(
            as_value(count >= _LONG_CALL_LANES, boolean).handle,
            lambda: when(count > 0, recode_if_dense, constant(boolean, False)),
        )

    def _along_rows(self, start: _Place, rows: list[_Axis], along: _Axis, item: Scalar) -> Value:
        lanes, count = self.group_lanes, along.extent
        groups = _Axis(count // lanes, lanes * along.values_stride, self.group_bytes)
        *runs, run = _merged([*rows, groups])

        def whole_groups(width: int) -> Any:
            step, skew = partial(self._recode_run, width), self._skew(start, run, width)
            return _nested(start, runs, lambda row: _in_chunks(row, run, width, step, skew))

        def last_groups() -> Any:
            return _nested(start, rows, partial(self._recode_group, along, item, groups.extent, 1))

        is_lost = self._at_widest(run, _CHUNK_BYTES, whole_groups)
        return is_lost | _any_if(lanes > 1 and count % lanes != 0, last_groups)

    def _down_columns(
        self, start: _Place, blocks: list[_Axis], along: _Axis, columns: list[_Axis], item: Scalar
    ) -> Value:
        *runs, run = _merged(columns)
        groups = (along.extent + self.group_lanes - 1) // self.group_lanes

        def every_group(width: int) -> Any:
            def row(top: _Place, number: Value) -> Any:
                step = partial(self._recode_group, along, item, number, width)
                return _in_chunks(top, run, width, step)

            return _nested(start, blocks + runs, lambda top: _each(groups, partial(row, top)))

        return self._at_widest(run, _COLUMN_CHUNK_BYTES, every_group)

    def _skew(self, start: _Place, run: _Axis, width: int) -> Number:
        """How early a long run's chunks start, so that the larger array's keep to cache lines."""
        are_values_larger = self.plain.bits >= self.scalar.bits
        target = start.values if are_values_larger else start.packed
        stride = run.values_stride if are_values_larger else run.packed_stride
        if width * stride < _LINE_BYTES:
            return 0
        is_long = run.extent >= _ALIGNED_CHUNKS * width
        return select(is_long, target.misalignment(_LINE_BYTES) // stride, 0)

    def _at_widest(self, run: _Axis, chunk_bytes: int, body: Callable[[int], Any]) -> Value:
        """Run `body` with the most groups that fit the run. Tells whether a value was lost."""
        widest = chunk_bytes * 8 // (self.group_lanes * max(self.plain.bits, self.scalar.bits))
        is_lost, is_left = constant(boolean, False), True
        for width in (widest, *(width for width in _NARROW_WIDTHS if width < widest)):
            is_lost |= _any_if((run.extent >= width) & is_left, partial(body, width))
            is_left = run.extent < width
        return is_lost

    @property
    def _stored_bits(self) -> list[int]:
        """Where each of a group's scalars starts in it."""
        marks: list[Any] = [1 << k * self.scalar.bits for k in range(self.group_lanes)]
        stored: list[Any] = [self.packing.to_stored(mark) for mark in marks]
        return [mark.bit_length() - 1 for mark in stored]

    def _recode_run(self, groups: int, place: _Place) -> Any:
        """Groups that lie end to end."""
        count, order = groups * self.group_lanes, [x // self.scalar.bits for x in self._stored_bits]
        slots = [start + slot for start in range(0, count, len(order)) for slot in order]
        if not self.is_packing:
            words = load(place.packed, groups * self.group_bytes, _WHOLE)
            codes = self._converted(Lanes(self.scalar, count, words)).codes
            return _write(place.values, Lanes.of(codes.take(slots)))
        lanes = Lanes.of_codes(self.plain, _read(place.values, self.plain.code, count))
        codes = self._converted(lanes).codes.take(sorted(range(count), key=slots.__getitem__))
        _write(place.packed, Lanes.of_codes(self.scalar, codes))
        return _lost_bits(read(lanes), self.scalar)

    def _recode_group(
        self, along: _Axis, item: Scalar, number: Number, width: int, top: _Place
    ) -> Any:
        """One group in each of `width` adjacent columns."""
        lanes, group = self.group_lanes, unsigned(self.group_bytes * 8)
        first, first_bit = number * lanes, number * group.bits
        # The last value stands in for the padding after it.
        members = [along.at(top, lesser(first + k, along.extent - 1)).values for k in range(lanes)]
        columns = [slice(k * width, (k + 1) * width) for k in range(lanes)]
        # A group is spread over several items, or else is part of one.
        item_starts = range(0, group.bits, item.bits)
        items = {bit: along.at(top, (first_bit + bit) // item.bits).packed for bit in item_starts}
        if not self.is_packing:
            skipped = as_value(first_bit % item.bits, item)
            pieces = [(_read(place, item, width) >> skipped).to(group) for place in items.values()]
            groups = _placed(pieces, item_starts)
            fields = concat([groups >> bit for bit in self._stored_bits])
            codes = self._converted(Lanes.of_codes(self.scalar, fields)).codes
            for k in reversed(range(lanes)):  # so that the last value replaces the padding
                _write(members[k], Lanes.of(codes[columns[k]]))
            return None
        numbers = concat([_read(place, self.plain.code, width) for place in members])
        plain = Lanes.of_codes(self.plain, numbers)
        codes = self._converted(plain).codes.to(group)
        groups = _placed([codes[part] for part in columns], self._stored_bits)
        padding_bits = greater(first + lanes - along.extent, 0) * self.scalar.bits
        groups &= self.packing.to_stored(constant(group, -1) >> as_value(padding_bits, group))
        for bit, place in items.items():
            _write(place, Lanes.of((groups >> bit).to(item)))
        return _lost_bits(read(plain), self.scalar)

    def _converted(self, lanes: Lanes) -> Lanes:
        target = self.scalar if self.is_packing else self.plain
        return convert(lanes, target, "nearest" if target.is_float else "zero", saturate=False)


def _read(place: Pointer, code: Scalar, count: int) -> Value:
    return load(place, count * code.bits // 8, _WHOLE).view(code)[:count]


def _write(place: Pointer, lanes: Lanes) -> None:
    store(place, lanes.words, lanes.count * lanes.scalar.bits // 8, _WHOLE)


def _placed(fields: Sequence[Value], first_bits: Sequence[int]) -> Value:
    return reduce(operator.or_, map(operator.lshift, fields, first_bits))


def _is_dense(array: Array) -> Number:
    return (array.stride_bytes[-1] == array.item_bytes) | (array.shape[-1] == 1)


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    """Each axis takes over the steps of the one before it, where they continue its own."""
    merged = list(axes[:1])
    for inner in axes[1:]:
        outer = merged.pop()
        continues = (outer.values_stride == inner.extent * inner.values_stride) & (
            outer.packed_stride == inner.extent * inner.packed_stride
        )
        merged.append(replace(outer, extent=select(continues, 1, outer.extent)))
        merged.append(replace(inner, extent=select(continues, outer.extent, 1) * inner.extent))
    return merged


def _each(count: Number, body: Callable[[Value], Any]) -> Any:
    return for_each(count, body, int64)


def _nested(start: _Place, axes: Sequence[_Axis], body: _Step) -> Any:
    if not axes:
        return body(start)
    return _each(axes[0].extent, lambda k: _nested(axes[0].at(start, k), axes[1:], body))


def _in_chunks(row: _Place, run: _Axis, width: int, step: _Step, skew: Number = 0) -> Any:
    """The first and last overlap their neighbours: doing work twice is faster than masking it."""
    if width == 1:
        return _nested(row, [run], step)
    return _each(
        (run.extent + skew + width - 1) // width,
        lambda k: step(run.at(row, clamp(k * width - skew, 0, run.extent - width))),
    )


def _any_if(condition: Number, body: Callable[[], Any]) -> Value:
    """Whether the condition holds, and the body then gives a bit that is set."""

    def any_bit() -> Value:
        bits = body()
        return constant(boolean, False) if bits is None else fold(bits, operator.or_) != 0

    return when(condition, any_bit, constant(boolean, False))


def _lost_bits(numbers: Value, target: Scalar) -> Value:
    """Integers, not all zero if the target lacks a number. A float may be rounded to a float."""
    source = numbers.scalar
    if source.is_float or target.is_float:
        numbers = numbers if source.is_float else numbers.to(float64)
        lost = select(_is_kept(numbers, target), 0, -1, numbers.scalar.code)
    else:
        low, high = max(source.min, target.min), min(source.max, target.max)
        lost = numbers - low & ~(high - low)  # the types share a power of two of values
    while lost.lanes * lost.scalar.bits > _LINE_BYTES * 8:  # it is carried in a register
        lost = lost[: lost.lanes // 2] | lost[lost.lanes // 2 :]
    return lost


def _is_kept(numbers: Value, target: Scalar) -> Value:
    if not target.is_float:
        inside = (numbers >= float(target.min)) & (numbers < float(target.max + 1))
        return inside & (numbers.intrinsic("trunc") == numbers)
    limit = min(target.max, numbers.scalar.max)
    is_kept = (numbers >= -limit) & (numbers <= limit)
    if target.has_infinity:
        is_kept |= (numbers == math.inf) | (numbers == -math.inf)
    return is_kept | (numbers != numbers) if target.has_nan else is_kept
