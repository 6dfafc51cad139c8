"""What policies add to the time to compile a kernel, and to import. It needs no GPU."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
from harness import Measurement, cpu_seconds
from numba import cuda

import memspace as ms
from memspace.inspection.toolkit import assemble
from memspace.vector.arch import Arch

SIGNATURE, PLAIN = "void(float32[::1], float32[::1])", "plain Numba"
load, store = ms.Load(ms.float32, 4, "global"), ms.Store(ms.float32, 4, "global")
TIMED_IMPORT = """
import time
from numba import cuda
start = time.perf_counter()
import memspace
print(time.perf_counter() - start)
"""


def exact(x, y):
    i = cuda.grid(1) * 4
    store(y, i, load(x, i) * 0.5)


def masked(x, y):
    i = cuda.grid(1) * 4
    store.masked(y, i, load.masked(x, i) * 0.5)


def plain(x, y):
    i = cuda.grid(1) * 4
    for k in range(4):
        if i + k < x.size:
            y[i + k] = x[i + k] * np.float32(0.5)


def masked_loop(x, y):
    for i in range(0, x.size, 4):
        store.masked(y, i, load.masked(x, i) * 0.5)


def plain_loop(x, y):
    for i in range(x.size):
        y[i] = x[i] * np.float32(0.5)


def to_machine_code(kernel):
    ptx, _ = cuda.compile_ptx(kernel, SIGNATURE, cc=(9, 0), abi="numba")
    assemble(ptx, Arch(90, ""))


def measurements() -> Iterator[Measurement]:
    for work, build, ours, theirs in (
        ("compile a kernel, exact", to_machine_code, exact, plain),
        ("compile a kernel, masked", to_machine_code, masked, plain),
        ("compile an njit loop, masked", numba.njit(SIGNATURE), masked_loop, plain_loop),
    ):
        rate, peer = (1 / s for s in cpu_seconds(partial(build, ours), partial(build, theirs)))
        yield Measurement(work, "a second", rate, {PLAIN: peer}, {PLAIN: 1 / 1.5})
    command = [sys.executable, "-c", TIMED_IMPORT]
    seconds = min(float(subprocess.check_output(command)) for _ in range(5))
    yield Measurement("import after Numba", "a second", 1 / seconds, {"0.1 s": 10}, {"0.1 s": 1})
