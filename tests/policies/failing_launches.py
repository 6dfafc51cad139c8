"""Makes one bad launch, which ruins its CUDA context: `python failing_launches.py PACKAGE CASE`."""

import importlib
import sys

import numpy as np

import memspace as ms

cuda = importlib.import_module(f"{sys.argv[1]}.cuda")
load, store = ms.Load(ms.int32, 4, "global"), ms.Store(ms.int32, 4, "global")
nibbles = ms.Store(ms.int4, 8)


def bounds(array):
    store(array, 64 + cuda.grid(1) // 4096 * 4, store.access_type.fill(1))


def among_many_calls(array):
    """Its sentence is the last of many, and its index is past 32 bits."""
    total = load(array, array[0])
    total += load(array, array[1])
    total -= load(array, array[2])
    total *= load(array, array[3])
    total |= load(array, array[4])
    total &= load(array, array[5])
    total ^= load(array, array[6])
    total += load(array, array[7]) * 2
    total += load(array, array[8]) * 3
    total += load(array, array[9]) * 4
    total += load(array, array[10]) * 5
    array[0] = total[0] + load(array, array[11] - 2**33)[0]


def misaligned(array):
    array[63] = load(array, 1)[0]


def two_faults(array):
    """The sentence and the number must come from the same one."""
    total = 0
    for k in range(2):
        total += load(array, array[k] + 1 + 67 * k)[0]
    array[0] = total


def strided(array):
    store(array[::2], 0, store.access_type.fill(1))


def space(array):
    array[0] = load(ms.shared_array(4, ms.int32), 0)[0]


def lane(array):
    array[0] = load(array, 0)[array[1] + 4]


def shared_byte(array):
    nibbles.masked(array, 3, nibbles.access_type.fill(1))


def endless_search(array):
    i = 0
    while load(array, i)[0] != 7:
        i += 4
    array[0] = i


@cuda.jit(device=True)
def _fetch(array, i):
    return load(array, i)


def early_return(array):
    for i in range(2):
        if i + array[0] == 1:
            return
        array[1] = _fetch(array, 0)[0] + load(array, -4)[0]


memory = cuda.mapped_array(64, np.int32)
memory[:] = 0
try:
    cuda.jit(globals()[sys.argv[2]])[8, 128](memory)
    cuda.synchronize()
except Exception as error:
    print(
        f"the launch failed, having written {np.count_nonzero(memory)}: {error!r:.80}", flush=True
    )
