"""Laws that hold for any scalar, lane count and bits."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from reference import SCALARS

import memspace as ms

from . import arithmetic_reference as reference
from .expressions import assert_same_codes

INTEGERS = [scalar for scalar in SCALARS if not reference.is_float(scalar)]


@st.composite
def vectors(draw, scalars=SCALARS):
    """A vector, and its lanes as NumPy has them."""
    scalar = draw(st.sampled_from(scalars))
    codes = draw(st.lists(st.integers(0, 2**scalar.bits - 1), min_size=1, max_size=40))
    unsigned = ms.Vector("bin1" if scalar.bits == 1 else f"uint{scalar.bits}", len(codes))
    values = reference.decode(np.array(codes, np.uint64), scalar)
    return unsigned(*codes).view(scalar), values


@given(vectors(), st.data())
def test_slices_and_concat_are_numpys(drawn, data):
    vector, values = drawn
    keys = st.slices(len(values)).filter(lambda key: len(values[key]))
    first, second = data.draw(keys), data.draw(keys)
    joined = ms.concat(vector[first], vector[second])
    np.testing.assert_array_equal(joined, np.append(values[first], values[second]), strict=True)


@given(vectors(), st.sampled_from(SCALARS), st.sampled_from([*reference.ROUNDINGS]), st.booleans())
def test_any_conversion_is_the_references(drawn, scalar, rounding, saturate):
    vector, values = drawn
    got = reference.encode(np.asarray(ms.Convert(scalar, rounding, saturate)(vector)), scalar)
    assert_same_codes(got, reference.convert(values, scalar, rounding, saturate), scalar, vector)


@given(vectors(), st.sampled_from(SCALARS))
def test_roundings_are_ordered(drawn, scalar):
    down, nearest, up = (ms.Convert(scalar, way)(drawn[0]) for way in ("down", "nearest", "up"))
    assert not ((down > nearest) | (nearest > up)).any()


@given(vectors([scalar for scalar in INTEGERS if scalar.bits >= 8]), st.data())
def test_quotient_and_remainder_rebuild_the_dividend(drawn, data):
    vector, _ = drawn
    divisor = data.draw(st.integers(vector.scalar.min, vector.scalar.max).filter(bool))
    assert (vector // divisor * divisor + vector % divisor == vector).all()


@given(vectors(INTEGERS))
def test_a_vector_and_its_inverse_share_out_the_bits(drawn):
    vector, values = drawn
    assert vector.popcount() + (~vector).popcount() == len(values) * vector.scalar.bits


@given(vectors([ms.int4, ms.float4_e2m1fn]), st.sampled_from(["low_first", "high_first", "awq"]))
def test_a_load_reads_what_pack_wrote(drawn, packing):
    scalar, values = drawn[0].scalar, drawn[1]
    loaded = ms.Load(scalar, 40, packing=packing).masked(ms.pack(values, scalar, -1, packing), 0)
    assert loaded.tolist() == [*values, *[0] * (40 - len(values))]
