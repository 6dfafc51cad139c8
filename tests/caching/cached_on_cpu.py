"""Runs cached `njit` functions, checks them, and prints which of them came from the cache."""

import json
import sys

import numba
import numpy as np
from policy_file import chosen

import memspace as ms

load, store = ms.Load(ms.float32, 4), ms.Store(ms.float32, 4)
Quad = ms.Vector(ms.float32, 4)
tile = ms.Wmma(ms.int8, (16, 16, 16))
load_a = ms.Load(ms.int8, fragment=tile.a("row"))
load_b = ms.Load(ms.int8, fragment=tile.b("row"))
store_c = ms.Store(ms.int32, fragment=tile.acc("row"))


@numba.njit(cache=True)
def by_global(x, i):
    return (load(x, i) * Quad(1, 0, 0, 2)).sum()


@numba.njit(cache=True)
def by_callee(x, i):
    return by_global(x, i)


@numba.njit(cache=True)
def by_argument(policy, x):
    return policy(x, 0).sum()


def closing_over(policy):
    @numba.njit(cache=True)
    def by_closure(x):
        return policy(x, 0).sum()

    return by_closure


@numba.njit(cache=True)
def product(a, c, row):
    zero = store_c.access_type.fill(0)
    store_c(c, (0, 0), ms.mma(load_a(a, (row, 0)), load_b(a, (0, 0)), zero))


@numba.njit(cache=True, parallel=True)
def parallel(y, count):
    for i in numba.prange(count):
        store(y, i * 4, Quad.fill(7))


by_closure = closing_over(chosen)
x = ms.aligned_empty(16, np.float32)
x[:] = range(16)


def raises(error, sentence, function, *args):
    try:
        function(*args)
    except error as raised:
        assert sentence in str(raised), raised
    else:
        raise AssertionError(f"{function} raised nothing")


def check_globals():
    for function in (by_global, by_callee):
        assert function(x, 4) == 4 + 2 * 7
        raises(IndexError, "at index 16 are out of bounds", function, x, 16)
        raises(ValueError, "at index 1 is misaligned", function, x, 1)


def check_passed():
    assert by_closure(x) == by_argument(chosen, x) == x[: chosen.access_size].sum()


def check_fragments():
    a, c = ms.aligned_empty((16, 16), np.int8), ms.aligned_empty((16, 16), np.int32)
    a[:] = np.random.default_rng(0).integers(-99, 99, a.shape)
    product(a, c, 0)
    np.testing.assert_array_equal(c, a.astype(np.int32) @ a)
    raises(IndexError, "out of bounds", product, a, c, 16)


def check_prange():
    y = x.copy()
    parallel(y, 4)
    assert (y == 7).all()
    raises(IndexError, "at index 16 are out of bounds", parallel, y, 5)


for name in sys.argv[1:]:
    globals()[f"check_{name}"]()
functions = by_global, by_callee, by_argument, by_closure, product, parallel
print(json.dumps({f.__name__: bool(f.stats.cache_hits) for f in functions if f.signatures}))
