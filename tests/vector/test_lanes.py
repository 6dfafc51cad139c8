"""Making vectors, reading their lanes and rearranging them."""

import numpy as np
import pytest
from reference import SCALARS, array_of, codes_of

import memspace as ms

from . import arithmetic_reference as reference
from .expressions import Expected, check, numbers, random_codes, special_codes

# A scalar of each width, with an odd count of lanes that fills several words.
WIDTHS = [(ms.bin1, 75), (ms.int4, 19), (ms.uint8, 13), (ms.bfloat16, 7), (ms.int32, 5)]
WIDTHS += [(ms.float64, 5)]
each_width = pytest.mark.parametrize("scalar, lanes", WIDTHS, ids=str)


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_making_and_reading(target, scalar):
    codes = special_codes(scalar)
    x, lanes = reference.decode(codes, scalar), 3
    if reference.is_float(scalar):
        codes = reference.astype(x, scalar)  # fp8 saturates
    zero, one = (np.full_like(codes, reference.encode(n, scalar)) for n in (0, 1))
    a, k = np.stack([np.roll(codes, -k) for k in range(lanes)], 1), np.arange(len(x)) % lanes
    expected = {
        "V(1, x, 0)": Expected(scalar, np.stack([one, codes, zero], 1)),
        "V.fill(x)": Expected(scalar, np.stack([codes] * lanes, 1)),
        "a[2]": numbers(reference.decode(a[:, 2], scalar)),
        "a[k]": numbers(reference.decode(a[np.arange(len(x)), k], scalar)),
    }
    check(target, scalar, expected, {"a": a}, {"x": x, "k": k})


@pytest.mark.parametrize("scalar", [ms.float8_e4m3fn, ms.bfloat16, ms.float32], ids=str)
def test_numbers_are_rounded_once(target, scalar):
    x = np.array([1 + 2**-4 + 2**-40, 1 + 2**-8 + 2**-40, -0.0, 1e300])
    n = np.array([2**40 + 2**32 + 1, 2**60 + 2**36 + 1, -17, 0])
    literals = (np.full(4, 0.1), np.full(4, -19), np.full(4, 2**60 + 2**36 + 1))
    wanted = np.stack([reference.astype(values, scalar) for values in (x, n, *literals)], 1)
    expected = {f"V(x, n, 0.1, -19, {literals[2][0]})": Expected(scalar, wanted)}
    check(target, scalar, expected, {"a": wanted}, {"x": x, "n": n})


@each_width
def test_run_time_lanes(target, scalar, lanes):
    k = np.arange(lanes - 1, -1, -1 - lanes // 20, dtype=np.int16)
    a, rows = random_codes((len(k), lanes), scalar), np.arange(len(k))
    new = a[rows, k] ^ 1
    replaced, last_replaced = a.copy(), a.copy()
    replaced[rows, k] = last_replaced[:, -1] = new
    expected = {
        "a[k]": numbers(reference.decode(a[rows, k], scalar)),
        "a.replace(k, x)": Expected(scalar, replaced),
        f"a.replace({lanes - 1}, x)": Expected(scalar, last_replaced),
        "np.int32(len(a) + a.lanes + V.nbytes + V.scalar.bits)": numbers(
            np.full(len(k), 2 * lanes + -(-lanes * scalar.bits // 8) + scalar.bits, np.int32)
        ),
    }
    check(target, scalar, expected, {"a": a}, {"k": k, "x": reference.decode(new, scalar)})


def check_rearranging(target, scalar, lanes):
    a, b = (random_codes((4, lanes), scalar, seed) for seed in (1, 2))
    per_byte, per_word = max(8 // scalar.bits, 1), max(32 // scalar.bits, 1)
    slices = [":1", "1:", "::2", "::-1", "-3:", f"{per_byte}:", f"{per_word}:-1", f":{per_word}"]
    codes = {f"a[{text}]": eval(f"a[:, {text}]", {"a": a}) for text in slices}
    shuffled = tuple(np.random.default_rng(0).integers(0, lanes, lanes + 2).tolist())
    codes |= {
        "a.take((4, 0, 0, 3))": a[:, [4, 0, 0, 3]],
        "a.take(shuffled)": a[:, shuffled],
        "ms.concat(a, b)": np.hstack([a, b]),
        f"ms.concat(b[:{per_word}], a, b[:1])": np.hstack([b[:, :per_word], a, b[:, :1]]),
        f"ms.concat(b[:{per_byte}], a)": np.hstack([b[:, :per_byte], a]),
    }
    expected = {text: Expected(scalar, each) for text, each in codes.items()}
    check(target, scalar, expected, {"a": a, "b": b}, shuffled=shuffled)


@each_width
def test_rearranging(target, scalar, lanes):
    check_rearranging(target, scalar, lanes)


@pytest.mark.parametrize("scalar, lanes", [*WIDTHS, (ms.uint8, 16), (ms.int16, 1)], ids=str)
def test_sliding(target, scalar, lanes):
    k = np.arange(lanes - 1, -1, -1 - lanes // 20, dtype=np.int16)
    a, b = (random_codes((len(k), lanes), scalar, seed) for seed in (1, 2))
    both = np.hstack([a, b])
    expected = {
        "ms.slide(a, b, k)": Expected(
            scalar, np.take_along_axis(both, k[:, None] + range(lanes), 1)
        ),
        f"ms.slide(a, b, {lanes // 2})": Expected(scalar, both[:, lanes // 2 :][:, :lanes]),
    }
    check(target, scalar, expected, {"a": a, "b": b}, {"k": k})


def test_views(target):
    a = random_codes((3, 16), ms.uint8)
    expected = {f"a.view(ms.{s})": Expected(s, codes_of(a, s.bits)) for s, _ in WIDTHS}
    expected["a[:3].view(ms.int4)"] = Expected(ms.int4, codes_of(a[:, :3], 4))
    expected["(a > 99).view(ms.uint16)"] = Expected(ms.uint16, array_of(a > 99, 1, np.uint16))
    check(target, ms.uint8, expected, {"a": a})


def test_vectors_pass_through_functions_and_tuples(target):
    pair = ms.Vector(ms.int16, 2)

    @target.device
    def sort(v, w):
        return ms.minimum(v, w), ms.maximum(v, w)

    def body(i, out):
        low, high = sort(pair(5, -2), pair(3, 4))
        out[0], out[1], out[2], out[3] = low[0], low[1], high[0], high[1]

    out = np.zeros(4, np.int16)
    target.run(body, 1, out)
    assert out.tolist() == [3, -2, 5, 4]


def test_values_in_plain_python():
    vector = ms.Vector("int4", 3)(-8, 7, np.int64(1))
    assert repr(vector) == "Vector(int4, 3)(-8, 7, 1)"
    assert list(vector) == vector.tolist() == [-8, 7, 1]
    assert np.asarray(vector).dtype == np.int8
    assert (np.float32(2) * vector.astype(ms.float16)).tolist() == [-16, 14, 2]


def test_a_byte_of_int4_is_sign_extended_without_carries():
    assert ms.Vector(ms.uint8, 1)(0xF8).view(ms.int4).tolist() == [-8, -1]
    vector = ms.Vector(ms.int4, 4)(-6, 2, 3, -2)
    assert vector.astype(ms.int8).astype(ms.int4).tolist() == [-6, 2, 3, -2]
