"""Two threads that write one byte."""

import numpy as np
import pytest
from numba import cuda

import memspace as ms

store2 = ms.Store(ms.uint4, 2)


def nibble_each(packed):
    i = cuda.grid(1)
    packed[i // 2] |= 1 << i % 2 * 4


def byte_each(packed):
    store2(packed, cuda.grid(1) * 2, store2.access_type(1, 1))


def cut_byte_and_its_other_half(packed):
    if cuda.grid(1) == 0:
        store2.masked(packed, 6, store2.access_type(1, 1), end=7)
    if cuda.grid(1) == 5:
        packed[3] |= 0x10


def test_threads_that_share_a_packed_byte():
    trace = ms.trace(nibble_each, 1, 8, np.zeros(8, np.uint8))
    (race,) = trace.races
    assert (race.array, race.byte_count, race.first_byte) == ("packed", 4, 0)
    assert [writer.thread for writer in race.writers] == [0, 1]
    assert "both write byte 0 of packed" in str(trace)
    with pytest.raises(AssertionError, match=r"(?s)thread 0 .*thread 1 .*packed\[i // 2\] \|="):
        trace.assert_no_races()


def test_threads_with_a_byte_each():
    ms.trace(byte_each, 2, 4, np.zeros(8, np.uint8)).assert_no_races()


def test_a_policy_against_plain_indexing():
    (race,) = ms.trace(cut_byte_and_its_other_half, 1, 8, np.zeros(8, np.uint8)).races
    first, second = race.writers
    assert (race.first_byte, first.thread, second.thread, second.line - first.line) == (3, 0, 5, 2)


def store(x):
    x[0] = 1


def add(x):
    cuda.atomic.add(x, 0, 1)


def nothing():
    pass


def syncthreads():
    cuda.syncthreads()


def syncwarp():
    cuda.syncwarp()


@pytest.mark.parametrize(
    ("first", "between", "second", "second_thread", "is_race"),
    [
        (store, nothing, store, 0, False),
        (store, nothing, store, 1, True),
        (store, syncwarp, store, 1, False),
        (store, syncwarp, store, 32, True),
        (store, syncthreads, store, 32, False),
        (store, syncthreads, store, 34, True),  # in the next block
        (add, nothing, add, 1, False),
        (store, nothing, add, 1, True),
        (add, nothing, store, 1, True),
    ],
)
def test_what_orders_two_writes(first, between, second, second_thread, is_race):
    def kernel(x):
        if cuda.grid(1) == 0:
            first(x)
        between()
        if cuda.grid(1) == second_thread:
            second(x)

    assert bool(ms.trace(kernel, 2, 34, np.zeros(1, np.int32)).races) == is_race


def test_a_selection_keeps_only_its_own_races():
    def kernel(flag, y):
        flag[0] = y[cuda.threadIdx.x] = 1

    trace = ms.trace(kernel, 1, 2, np.zeros(1), np.zeros(2))
    assert len(trace.select(array="flag").races) == 1
    trace.select(array="y").assert_no_races()
