"""The rows of the instruction tables as test cases, and matrices of distinct data for them."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from reference import array_of, holder
from targets import COMPILERS, Cuda, Guarded

import memspace as ms
from memspace.fragments.instructions import MMA, WMMA, Instruction


@dataclass(frozen=True)
class Case:
    family: type
    row: Instruction
    accumulator: ms.Scalar

    @property
    def scalar(self):
        return self.row.stored

    def tile(self, multiples=(1, 1, 1)):
        unit = self.row.shape if self.family is ms.Wmma else (16, 8, 256 // self.scalar.bits)
        m, n, k = multiples
        if self.family is ms.Wmma and unit[:2] != (16, 16):  # an odd multiple of 8 keeps the row
            m, n = (m | 1, n) if unit[0] == 8 else (m, n | 1)
        return self.family(self.row.operand, (unit[0] * m, unit[1] * n, unit[2] * k))

    def __str__(self):
        shape = f"-{self.row.shape_name}" * (self.family is ms.Wmma)
        return f"{self.family.__name__}-{self.row.operand}{shape}-{self.accumulator}"


WMMA_CASES = [Case(ms.Wmma, row, sums) for row in WMMA for sums in row.accumulators]
_OLDEST_MMA_ROWS = {row.operand: row for row in MMA}.values()
MMA_CASES = [Case(ms.Mma, row, sums) for row in _OLDEST_MMA_ROWS for sums in row.accumulators]
CASES = WMMA_CASES + MMA_CASES


def sweep(targets, cases, only=None):
    """Each case on each target. On the CPU most cases share their code, so njit, which is slow to
    compile, and the simulator, which is slow to run, may take `only` those named."""

    def applies(target, case):
        return target.name not in only or str(case) in only[target.name]

    only = only or {}
    assert {name for names in only.values() for name in names} <= {*map(str, cases)}
    params = [
        pytest.param(t, case, id=f"{t.name}-{case}", marks=[pytest.mark.gpu] * (t in COMPILERS))
        for t in targets
        for case in cases
        if applies(t, case)
    ]
    return pytest.mark.parametrize("target, case", params, indirect=["target"])


def run_warp(target, body, *args):
    """`body(lane, *args)`, by a warp or by the one caller that stands for it."""
    target.run(body, 32 if isinstance(target, Cuda) else 1, *args)


def numbers(scalar, shape, seed=0, limit=200):
    """Whole numbers that the scalar holds exactly. Integers take their whole range, up to 2^20."""
    if scalar.is_float:
        high = min(limit, 2 ** (scalar.mantissa_bits + 1) - 1)
        return np.random.default_rng(seed).integers(-high, high + 1, shape)
    low, high = max(scalar.min, -(2**20)), min(scalar.max, 2**20)
    return np.random.default_rng(seed).integers(low, high + 1, shape)


def stored(values, scalar):
    """The array that holds these numbers on every target."""
    if scalar.bits < 8:
        return array_of(values, scalar.bits)
    dtype = getattr(ml_dtypes, scalar.name, scalar.name)
    return np.ascontiguousarray(np.asarray(values).astype(dtype)).view(holder(scalar))


class Window:
    """A matrix amid other numbers, at a pitch that is an odd multiple of 16 bytes."""

    def __init__(self, scalar, shape, layout, seed, limit=200):
        rows, columns = shape if layout == "row" else shape[::-1]
        unit = 128 // scalar.bits
        self.scalar, self.layout, self.index = scalar, layout, (2, 2 * unit)
        self._inside = np.s_[2 : 2 + rows, 2 * unit : 2 * unit + columns]
        self.values = numbers(scalar, (rows + 3, (columns // unit + 3 | 1) * unit), seed, limit)
        self._guarded = Guarded(stored(self.values, scalar))
        self.array = self._guarded.array

    @property
    def matrix(self):
        return self.values[self._inside] if self.layout == "row" else self.values[self._inside].T

    def assert_holds(self, matrix):
        """And that nothing around it has changed."""
        self.matrix[...] = matrix
        np.testing.assert_array_equal(self.array, stored(self.values, self.scalar))
        self._guarded.assert_intact()


def hamming(a, b):
    return (a[:, :, None] != b[None]).sum(1)


def copier(target):
    """A device function by which a warp copies a 2-d array, between barriers."""

    def copy(lane, source, destination):
        cuda.syncthreads()
        row, column = 0, lane
        while row < source.shape[0]:  # a loop that compilers do not spend time unrolling
            if column < source.shape[1]:
                destination[row, column] = source[row, column]
                column += 32
            else:
                row, column = row + 1, lane
        cuda.syncthreads()

    return target.device(copy)
