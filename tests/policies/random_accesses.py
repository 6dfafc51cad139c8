"""Seeded policies, layouts and calls, and what NumPy says that each call must do."""

import math
import os
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from reference import SCALARS, array_of, codes_of, holder

import memspace as ms

SEED = os.environ.get("MEMSPACE_TEST_SEED", "0")  # another value explores other cases
EXACT, MASKED, MASKED_TO_END = range(3)
FAR_AWAY = (-(2**63), -(2**63) + 8, -(2**62), -(2**32), 2**32, 2**61, 2**63 - 8, 2**63 - 1)


@dataclass(frozen=True)
class Case:
    """What is fixed in one compiled function."""

    writes: bool
    scalar: ms.Scalar
    size: int
    space: str
    packing: str
    dtype: np.dtype
    ndim: int
    is_dense: bool  # the compilers know a C-contiguous array's strides, and make other code

    def __str__(self):
        policy = f"{self.scalar}x{self.size}-{self.space}-{self.packing}"
        layout = f"{self.dtype}-{self.ndim}d-{'dense' if self.is_dense else 'strided'}"
        return f"{'store' if self.writes else 'load'}-{policy}-{layout}"

    def random(self):
        return random.Random(f"{SEED} {self}")

    @property
    def policy(self):
        kind = ms.Store if self.writes else ms.Load
        return kind(self.scalar, self.size, self.space, packing=self.packing)

    @property
    def group(self):
        """The scalars in the smallest piece of memory that has an address."""
        return 8 if self.packing == "awq" else max(8 // self.scalar.bits, 1)

    @property
    def nbytes(self):
        return max(self.size, self.group) * self.scalar.bits // 8

    @property
    def code_type(self):
        return np.dtype(f"uint{max(self.scalar.bits, 8)}")

    @property
    def code_of_one(self):
        if not self.scalar.is_float:
            return 1
        dtype = getattr(ml_dtypes, self.scalar.name, self.scalar.name)
        return int(np.ones((), dtype).view(self.code_type))


def draw_cases(scalars=SCALARS, spaces=("generic", "global", "shared")):
    """A load and a store of each scalar."""
    rng = random.Random(SEED)
    for writes in (False, True):
        for scalar in scalars:
            packings = {1: ["high_first"], 4: ["high_first", "awq"]}.get(scalar.bits, [])
            packing = rng.choice(["low_first", *packings])
            unit_bits = 32 if packing == "awq" else max(scalar.bits, 8)
            widths = [n * 8 for n in (1, 2, 3, 4, 6, 8, 12, 16, 16, 16, 24, 32, 48)]
            sizes = [bits // scalar.bits for bits in widths if bits % unit_bits == 0]
            size = rng.choice(sizes + [1] * (not writes))
            dtype = holder(scalar)
            if scalar.bits < 8:
                dtype = np.dtype(rng.choice(["uint8", "int16", "int32", "uint64"]))
            array = dtype, rng.randint(1, 3), rng.random() < 0.3
            yield Case(writes, scalar, size, rng.choice(spaces), packing, *array)


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def _reaches(self):
        steps = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return steps if all(self.shape) else []

    @property
    def first(self):
        """The bytes from the lowest item to item zero."""
        return -sum(reach for reach in self._reaches if reach < 0)

    @property
    def span(self):
        """The bytes from the lowest item to the end of the highest."""
        return sum(map(abs, self._reaches)) + self.dtype.itemsize * all(self.shape)

    def over(self, memory, start):
        return np.ndarray(self.shape, self.dtype, memory, start + self.first, self.strides)

    def stretched(self, span):
        """Two of its outermost entries, as far apart as fills `span`."""
        one = Layout(self.dtype, (1, *self.shape[1:]), self.strides)
        return Layout(self.dtype, (2, *self.shape[1:]), (span - one.span, *self.strides[1:]))


def draw_layout(rng, case, odd_strides=False):
    item = case.dtype.itemsize
    items = -(-case.nbytes // item)
    length = rng.choice([0, 1, items, 4 * items, *(rng.randint(1, 3 * items + 40) for _ in "1234")])
    shape = (*(rng.choice([0, *[1, 2, 3] * 5]) for _ in range(case.ndim - 1)), length)
    if case.is_dense:
        return Layout(case.dtype, shape, np.empty([n or 1 for n in shape], case.dtype).strides)
    # Sub-byte lanes that are stored to one address would each keep the others' old bits.
    may_repeat = not case.writes or case.scalar.bits >= 8
    strides, inner = [], item
    order = range(case.ndim) if rng.random() < 0.1 else reversed(range(case.ndim))
    for axis in order:
        is_last = axis == case.ndim - 1
        stride = inner * rng.choice([1, 1, 1, 1, 2, 3]) + odd_strides * rng.randint(0, 1)
        if not is_last:
            stride += rng.choice([0, item, -stride % 16, -stride % 16])
        inner = stride * max(shape[axis], 1)
        sign = rng.choice([1, 1, 1, 1, 1, -1, 0 if may_repeat or not is_last else -1])
        strides.append((axis, stride * sign))
    return Layout(case.dtype, shape, tuple(stride for _, stride in sorted(strides)))


@dataclass(frozen=True)
class Call:
    mode: int
    where: bool
    end: int
    index: tuple[int, ...]
    lanes: tuple[int, ...]  # the codes that a store writes

    @property
    def numbers(self):
        return self.mode, self.where, self.end, *self.index


def row_length(case, array):
    return array.shape[-1] * array.itemsize * 8 // case.scalar.bits // case.group * case.group


def draw_call(rng, case, array):
    def mostly(usual, *others):
        return usual if rng.random() < 0.9 else rng.choice([*others, rng.choice(FAR_AWAY)])

    length, size = row_length(case, array), case.size
    leading = [mostly(rng.randrange(n or 1), -1, n) for n in array.shape[:-1]]
    anywhere = rng.randint(-size - 1, length + 1)
    near_the_end = length - size + rng.randint(-2, 2) * case.group
    on_the_grid = [anywhere - anywhere % step for step in (size, size, case.group)]
    last = mostly(rng.choice([0, anywhere, near_the_end, *on_the_grid]))
    end = mostly(rng.choice([rng.randint(-2, length + 2), anywhere + size, length]))
    lanes = [rng.getrandbits(case.scalar.bits) for _ in range(size)]
    if array.strides[-1] == 0:  # any of the lanes may be the one that stays
        lanes = lanes[:1] * size
    mode = rng.choice([EXACT, MASKED, MASKED_TO_END])
    return Call(mode, mode == EXACT or rng.random() < 0.9, end, (*leading, last), tuple(lanes))


def has_misaligned_items(array):
    return any(number % array.itemsize for number in (array.ctypes.data, *array.strides))


def refusal(case, array, call):
    """The error that a call must raise, with some of its words, or None."""
    *leading, index = call.index
    if not call.where:
        return None
    if not all(0 <= k < n for k, n in zip(leading, array.shape, strict=False)):
        return IndexError, "out of bounds on axis"
    if call.mode != EXACT:
        return (ValueError, "misaligned") if case.writes and index % case.group else None
    if not 0 <= index <= row_length(case, array) - case.size:
        return IndexError, "are out of bounds"
    item, within = divmod(index // case.group * case.group * case.scalar.bits // 8, array.itemsize)
    in_one_item = array.itemsize % case.nbytes == 0 and within + case.nbytes <= array.itemsize
    if array.strides[-1] != array.itemsize and not in_one_item:
        return ValueError, "strided"
    address = array[*leading, item:].ctypes.data + within
    if address % math.gcd(case.nbytes, 16) or (case.size > 1 and index % case.group):
        return ValueError, "misaligned"
    return None


def _touched(case, array, call):
    """The lanes that a call moves, each with its place in the row."""
    length = row_length(case, array)
    end = min(call.end, length) if call.mode == MASKED_TO_END else length
    places = enumerate(range(call.index[-1], call.index[-1] + case.size))
    return {lane: place for lane, place in places if call.where and 0 <= place < end}


def _row_bytes(case, array, call):
    """A copy of the call's row, and the part of it that holds whole groups."""
    row = array[call.index[:-1]].copy()
    return row, row.view(np.uint8)[: row_length(case, array) * case.scalar.bits // 8]


def expected_lanes(case, array, call):
    lanes = [case.code_of_one] * case.size
    if touched := _touched(case, array, call):
        codes = codes_of(_row_bytes(case, array, call)[1], case.scalar.bits, case.packing)
        for lane, place in touched.items():
            lanes[lane] = int(codes[place])
    return lanes


def store_with_numpy(case, array, call):
    if touched := _touched(case, array, call):
        row, held = _row_bytes(case, array, call)
        codes = codes_of(held, case.scalar.bits, case.packing)
        for lane, place in touched.items():
            codes[place] = call.lanes[lane]
        held[:] = array_of(codes, case.scalar.bits, np.uint8, case.packing)
        items = list(touched.values()) if case.scalar.bits >= 8 else slice(None)
        array[call.index[:-1]][items] = row[items]
