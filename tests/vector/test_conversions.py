"""`astype` and `Convert` between every pair of scalars."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from reference import SCALARS, codes_of
from targets import Gpu

import memspace as ms
from memspace.vector.arch import Arch, compiling_for
from memspace.vector.emit.values import Value
from memspace.vector.operation import operation
from memspace.vector.static import Static

from . import arithmetic_reference as reference
from .expressions import (
    Expected,
    assert_recorded,
    assert_same_codes,
    check,
    fetch,
    is_compiled,
    output_for,
    random_codes,
    record,
    to_words,
)

SETTINGS = list(product(reference.ROUNDINGS, (True, False)))
FLOATS = [scalar for scalar in SCALARS if reference.is_float(scalar)]


def landmarks():
    """Where some conversion changes its mind: values, ties and limits of every target."""
    places = [0.0, 0.5, 1.5, 2.5, *(2.0**k + d for k in range(65) for d in (-1, -0.5, 0, 0.5))]
    places = [np.array(places, np.longdouble)]
    for scalar in FLOATS:
        info = ml_dtypes.finfo(scalar.name)
        exponents = [info.minexp, -1, 0, 9, 12, 24, 25, 30, 31, 53, 54, 62, 63, info.maxexp - 1]
        halves = [*range(6), *(2 ** (info.nmant + k) + d for k in (1, 2) for d in range(-5, 4))]
        for exponent in {min(exponent, info.maxexp - 1) for exponent in exponents}:
            places.append(np.ldexp(np.array(halves, np.longdouble), exponent - info.nmant - 1))
    return np.unique(np.concatenate(places))


@cache
def source_codes(source):
    """Every bit pattern, or else each landmark and its neighbours, which rounding twice loses."""
    dtype = reference.code_dtype(source)
    if source.bits <= 16:
        return np.random.default_rng(0).permutation(max(2**source.bits, 64)).astype(dtype) & (
            2**source.bits - 1
        )
    places = landmarks()
    if reference.is_float(source):
        places = np.append(places, [np.inf, np.nan])
        centres = reference.encode(np.append(places, -places), source)
    else:
        whole = places[places < 2.0**source.bits].astype(dtype)
        centres = np.append(whole, -whole)
    near = np.unique(np.concatenate([centres - 1, centres, centres + 1]))
    return np.random.default_rng(0).permutation(np.append(near, random_codes(500, source)))


def in_rows(codes, lanes):
    return np.resize(codes, (-(-len(codes) // lanes), lanes))


def conversions_of(source, codes, scalars):
    """By scalar and setting. None is `astype`."""
    values, expected = reference.decode(codes, source), {}
    for scalar in scalars:
        cast = codes if scalar is source else reference.astype(values, scalar)
        expected[scalar, None] = Expected(scalar, cast)
        for setting in SETTINGS:
            expected[scalar, setting] = Expected(
                scalar, reference.convert(values, scalar, *setting)
            )
    return expected


def converted(vector, scalar, setting):
    return ms.Convert(scalar, *setting)(vector) if setting else vector.astype(scalar)


@dataclass(frozen=True)
class Conversions(Static):
    """Many conversions as one call, which compiles far faster than a line for each."""

    source: ms.Vector
    cases: tuple

    @operation
    def __call__(self, words, row, out):
        vector = fetch(self.source, words, row)
        for column, case in enumerate(self.cases):
            record(out, row, column, converted(vector, *case))


def check_conversions(target, source, codes, scalars):
    expected = conversions_of(source, codes, scalars)
    conversions = Conversions(ms.Vector(source, codes.shape[1]), tuple(expected))

    def body(i, words, out):
        conversions(words, i, out)

    out = output_for(expected)
    target.run(body, len(codes), to_words(codes, source), out)
    assert_recorded(out, expected)


@pytest.mark.parametrize("source", SCALARS, ids=str)
def test_every_pair_in_the_interpreter(source):
    codes = in_rows(source_codes(source), 64)
    # The interpreter takes a first axis of independent vectors.
    words = to_words(codes, source)
    vectors = ms.Vector(source, 64).wrap(Value(ms.uint32, words.shape[1], [words]))
    for case, (scalar, wanted) in conversions_of(source, codes, SCALARS).items():
        got = codes_of(converted(vectors, *case).payload.handle, scalar.bits)
        assert_same_codes(got, wanted, scalar, case)


@pytest.mark.parametrize("source", SCALARS, ids=str)
def test_pairs(target, source):
    """A GPU has its own code for many pairs and gets them all. The CPU gets each kind of pair."""
    codes, turn = source_codes(source), SCALARS.index(source)
    scalars = SCALARS[turn * 7 % 9 :: 9] if source is not ms.float32 else [*FLOATS, ms.int32]
    if isinstance(target, Gpu):
        check_conversions(target, source, in_rows(codes, 3), SCALARS)
    elif is_compiled(target):
        check_conversions(target, source, in_rows(codes, 3 + turn % 2 * 5), scalars)
    else:
        check_conversions(target, source, in_rows(codes[:66], 33), scalars)


# The pairs that move several lanes in an instruction, with lanes enough for several words.
PACKED_PAIRS = {
    "int4": "float16 bfloat16 float32 int8 uint8 int32",
    "uint4": "float16 bfloat16 float32 int8 uint32",
    "int8": "float16 float32 int4",
    "uint8": "float16 float32 bin1",
    "int16": "float32",
    "int32": "int4 uint4 int8 uint8 int16 uint16",
    "float32": "float16 bfloat16 float8_e4m3fn float8_e5m2 float4_e2m1fn int4",
    "bfloat16": "float32",
    "float8_e4m3fn": "float16",
    "float8_e5m2": "float16",
    "float4_e2m1fn": "float16",
    "bin1": "uint8",
}


@pytest.mark.parametrize("source", PACKED_PAIRS)
def test_lane_order_over_several_words(gpu, source):
    scalars = [getattr(ms, name) for name in PACKED_PAIRS[source].split()]
    source = getattr(ms, source)
    lanes = 37 if source is ms.bin1 else 11
    check_conversions(gpu, source, in_rows(source_codes(source), lanes), scalars)


@pytest.mark.parametrize("source", [ms.int4, ms.float8_e4m3fn, ms.float8_e5m2, ms.float32], ids=str)
def test_the_oldest_architectures_code(gpu, source):
    with compiling_for(Arch(75)):
        check_conversions(gpu, source, in_rows(source_codes(source), 3), FLOATS[:5])


def test_spellings_in_a_kernel(target):
    codes = in_rows(source_codes(ms.float32)[:64], 16)
    values = reference.decode(codes, ms.float32)
    expected = {
        "a.astype(ms.int8)": Expected(ms.int8, reference.astype(values, ms.int8)),
        "a.astype(np.int16)": Expected(ms.int16, reference.astype(values, ms.int16)),
        "a.astype('bfloat16')": Expected(ms.bfloat16, reference.astype(values, ms.bfloat16)),
        "a.astype(V.scalar)": Expected(ms.float32, codes),
        "quantise(a)": Expected(ms.int4, reference.convert(values, ms.int4, "nearest", True)),
    }
    check(target, ms.float32, expected, {"a": codes}, quantise=ms.Convert("int4"))


@pytest.mark.parametrize(
    "number, scalar, setting, wanted",
    [
        (2.5, ms.int8, ("nearest", True), 2),
        (-2.5, ms.int8, ("down", True), -3),
        (np.nan, ms.int64, None, 0),
        (1e30, ms.uint4, None, 15),
        (1e30, ms.float16, None, np.inf),
        (1e30, ms.float16, ("zero", False), 65504),
        (np.inf, ms.float8_e5m2, None, 57344),
        (-500.0, ms.float8_e4m3fn, None, -448),
        (-500.0, ms.float8_e4m3fn, ("nearest", False), np.nan),
        (np.nan, ms.float4_e2m1fn, None, 6),
        (1 + 2**-11 + 2**-40, ms.float16, None, 1 + 2**-10),
        (1e-300, ms.bfloat16, ("up", True), 2**-133),
    ],
)
def test_known_values(number, scalar, setting, wanted):
    np.testing.assert_equal(converted(ms.Vector(ms.float64, 1)(number), scalar, setting)[0], wanted)


def test_the_reference_is_numpys_where_that_is_defined():
    numpys = [scalar for scalar in SCALARS if scalar.name in np.sctypeDict and scalar.bits >= 8]
    numpys = [scalar for scalar in numpys if np.dtype(scalar.name).kind in "iuf"]
    for source, scalar in product(numpys, [s for s in numpys if "float8" not in s.name]):
        values = reference.decode(source_codes(source)[:4000], source)
        if reference.is_float(source) and not reference.is_float(scalar):
            lowest, highest = reference.limits(scalar)
            values = values[(values >= float(lowest)) & (values < float(highest))]
        wanted = values.astype(scalar.name).view(reference.code_dtype(scalar))
        assert_same_codes(reference.astype(values, scalar), wanted, scalar, (source, scalar))
