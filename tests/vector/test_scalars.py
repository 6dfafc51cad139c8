"""The table of scalars, and the types built from it."""

import pickle

import ml_dtypes
import numba
import numpy as np
import pytest
from reference import SCALARS

import memspace as ms

from . import arithmetic_reference as reference


def scalar_of(spelling):
    return ms.Vector(spelling, 1).scalar


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_attributes_and_numpy_spellings(scalar):
    assert pickle.loads(pickle.dumps(scalar)) is scalar_of(scalar.name) is scalar
    if scalar is ms.bin1:
        assert (scalar.bits, scalar.min, scalar.max) == (1, 0, 1)
        return
    info = (ml_dtypes.finfo if reference.is_float(scalar) else ml_dtypes.iinfo)(scalar.name)
    number = float if reference.is_float(scalar) else int
    assert (scalar.bits, scalar.min, scalar.max) == (info.bits, number(info.min), number(info.max))
    assert scalar_of(np.dtype(scalar.name)) is scalar_of(np.dtype(scalar.name).type) is scalar


def test_c_and_numba_spellings():
    assert scalar_of(np.longlong) is scalar_of(numba.intp) is ms.int64
    assert scalar_of(np.intc) is scalar_of(numba.types.int32) is ms.int32
    assert scalar_of(numba.types.float16) is ms.float16


def test_pytorch_spellings():
    torch = pytest.importorskip("torch")
    for name in (
        "uint8",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float8_e4m3fn",
        "float8_e5m2",
    ):
        assert scalar_of(getattr(torch, name)) is getattr(ms, name)


def test_numba_cuda_spellings():
    types = pytest.importorskip("numba.cuda.types")
    assert scalar_of(types.bfloat16) is ms.bfloat16
    assert scalar_of(types.float16) is ms.float16


@pytest.mark.parametrize(
    "spelling",
    [None, float, bool, 4, "tfloat32", np.floating, np.dtype(">i4"), ml_dtypes.float8_e4m3fnuz],
    ids=repr,
)
def test_what_is_no_scalar(spelling):
    with pytest.raises(ms.PolicyError, match="is not a scalar type"):
        scalar_of(spelling)


def test_types_and_conversions_are_values():
    assert [ms.Vector(*v).nbytes for v in (("int4", 17), ("bin1", 12), ("float16", 3))] == [9, 2, 6]
    for make, other in ((lambda s: ms.Vector(s, 4), ms.Vector("int8", 5)), (ms.Convert, None)):
        first, second = make(ms.int8), pickle.loads(pickle.dumps(make(np.int8)))
        assert len({first, second, other or ms.Convert(ms.int8, "up")}) == 2
        with pytest.raises(AttributeError):
            first.scalar = ms.int4
