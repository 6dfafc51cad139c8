"""Runs many expressions in one kernel, and compares their types and bits with a reference."""

from typing import NamedTuple

import numpy as np
from reference import SCALARS, array_of, codes_of, random_array

import memspace as ms
from memspace.vector.emit.memory import Route, load, store
from memspace.vector.emit.values import Value, concat, constant
from memspace.vector.lanes import Lanes
from memspace.vector.operation import operation
from memspace.vector.vectors import VectorValue

from . import arithmetic_reference as reference

_BY_WORDS = Route(max_bytes=4)


# No policy moves an odd number of nibbles or shows a vector's padding, so these two move registers.
@operation
def fetch(vector_type, words, row):
    nbytes = -(-vector_type.nbytes // 4) * 4
    return vector_type.wrap(load(words.data + row * words.stride_bytes[0], nbytes, _BY_WORDS))


@operation
def record(out, row, column, result):
    """Store a word that tells a result's type, then its words. A single number has 0 lanes."""
    is_vector = not isinstance(result, Value)
    vector = result if is_vector else VectorValue.of(Lanes.of(result))
    tag = SCALARS.index(vector.scalar) | vector.lanes * is_vector << 8
    words = concat([constant(ms.uint32, tag), vector.payload])
    place = out.data + row * out.stride_bytes[0] + column * out.stride_bytes[1]
    store(place, words, 4 * words.lanes, _BY_WORDS)


def is_compiled(target):
    return target.name not in ("python", "simulator")


def to_words(codes, scalar):
    padding = -codes.shape[-1] % max(32 // scalar.bits, 1)
    return array_of(np.pad(codes, ((0, 0), (0, padding))), scalar.bits, np.uint32)


class Expected(NamedTuple):
    """A row of codes for each vector, or one code for each number."""

    scalar: ms.Scalar
    codes: np.ndarray


def numbers(values):
    scalar = ms.bin1 if values.dtype == bool else getattr(ms, values.dtype.name)
    return Expected(scalar, reference.encode(values, scalar))


def assert_same_codes(got, wanted, scalar, label):
    """NaN's sign and payload may differ."""
    wrong = np.flatnonzero(got != wanted)
    got, wanted = got.ravel()[wrong], wanted.ravel()[wrong]
    both_nan = np.isnan(reference.decode(got, scalar)) & np.isnan(reference.decode(wanted, scalar))
    cases = zip(*(part[~both_nan][:4] for part in (wrong, got, wanted)), strict=True)
    assert both_nan.all(), f"{label}: " + "; ".join(
        f"lane {place} is {bits:#x}, not {right:#x}" for place, bits, right in cases
    )


def output_for(expected):
    words = (to_words(codes.reshape(len(codes), -1)[:1], s).size for s, codes in expected.values())
    rows = len(next(iter(expected.values())).codes)
    return np.zeros((rows, len(expected), 1 + max(words)), np.uint32)


def assert_recorded(out, expected):
    faults = []
    for column, (label, (scalar, codes)) in enumerate(expected.items()):
        tag, lanes = int(out[0, column, 0]), codes[0].size
        got_type, wanted_type = (SCALARS[tag & 0xFF], tag >> 8), (scalar, lanes * (codes.ndim - 1))
        got = codes_of(out[:, column, 1:][:, : -(-lanes * scalar.bits // 32)], scalar.bits)
        try:
            assert got_type == wanted_type, f"{label}: the type is {got_type}, not {wanted_type}"
            assert not got[:, lanes:].any(), f"{label}: bits are set past the last lane"
            assert_same_codes(got[:, :lanes], codes.reshape(-1, lanes), scalar, label)
        except AssertionError as fault:
            faults.append(str(fault))
    assert not faults, "\n".join(faults)


def make_body(scalar, lanes, texts, vectors, scalars, constants):
    lines = [f"def body(i, out, {', '.join(f'{name}s_' for name in (*vectors, *scalars))}):"]
    lines += [f"    {name} = fetch(V, {name}s_, i)" for name in vectors]
    lines += [f"    {name} = {name}s_[i]" for name in scalars]
    lines += [f"    record(out, i, {column}, {text})" for column, text in enumerate(texts)]
    scope = {"ms": ms, "np": np, "fetch": fetch, "record": record, "V": ms.Vector(scalar, lanes)}
    scope |= {"__name__": __name__, **constants}
    exec("\n".join(lines), scope)
    return scope["body"]


def check(target, scalar, expected, vectors, scalars=None, **constants):
    """Evaluate each key of `expected` on each row of the named codes and run-time numbers."""
    scalars, lanes = scalars or {}, next(iter(vectors.values())).shape[1]
    body, out = (
        make_body(scalar, lanes, expected, vectors, scalars, constants),
        output_for(expected),
    )
    words = [to_words(codes, scalar) for codes in vectors.values()]
    target.run(body, len(out), out, *words, *map(np.ascontiguousarray, scalars.values()))
    assert_recorded(out, expected)


def random_codes(shape, scalar, seed=0):
    return random_array(shape, reference.code_dtype(scalar), seed) >> max(8 - scalar.bits, 0)


def special_codes(scalar):
    lowest, highest = reference.limits(scalar)
    if scalar.bits < 8:
        return np.arange(2**scalar.bits, dtype=np.uint8)
    if reference.is_float(scalar):
        values = [0.0, -0.0, 1, -1, 0.1, 3, -2.5, 7, np.inf, -np.inf, np.nan, lowest, highest]
        subnormals = np.array([1, 3 + 2 ** (scalar.bits - 1)], reference.code_dtype(scalar))
        return np.concatenate([reference.encode(values, scalar), subnormals])
    values = [0, 1, -1, 2, 3, -3, 7, scalar.bits - 1, scalar.bits, 65, lowest, lowest + 1, highest]
    return np.array([value % 2**scalar.bits for value in values], reference.code_dtype(scalar))


def operand_codes(scalar, lanes):
    """Three operands: each pair of special values, then random bits, then moderate numbers."""
    specials, rng = special_codes(scalar), np.random.default_rng(lanes)
    first, second = (grid.ravel() for grid in np.meshgrid(specials, specials))
    for seed, paired in enumerate((first, second, rng.permutation(first))):
        moderate = rng.normal(0, 3, 120) if reference.is_float(scalar) else rng.integers(-9, 9, 120)
        parts = [paired, random_codes(120, scalar, seed), reference.encode(moderate, scalar)]
        codes = np.concatenate(parts)
        yield np.resize(codes, (-(-len(codes) // lanes), lanes))
