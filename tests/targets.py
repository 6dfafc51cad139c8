"""The places where a test's code runs, behind one interface."""

import importlib
import inspect
import subprocess
import sys
import types
from functools import cache

import numba
import numpy as np
import pytest

import memspace as ms
from benchmarks.example_modules import load_example

GUARD_BYTES = 256


def rebound(function, **names):
    """A copy of a function that sees other globals."""
    code, known = function.__code__, {**function.__globals__, **names}
    return types.FunctionType(code, known, None, function.__defaults__, function.__closure__)


def root_of(array):
    """The contiguous array that owns a view's memory, as bytes."""
    while array.base is not None:
        array = array.base
    return array.reshape(-1, order="A").view(np.uint8)


class Guarded:
    """A copy of an array, `offset_bytes` past a 128-byte boundary, amid bytes that must survive."""

    def __init__(self, values, offset_bytes=0):
        self._memory = ms.aligned_empty(values.nbytes + offset_bytes + 2 * GUARD_BYTES, np.uint8)
        self._memory[:] = 0xA5
        self._inside = slice(GUARD_BYTES + offset_bytes, -GUARD_BYTES)
        self.array = self._memory[self._inside].view(values.dtype).reshape(values.shape)
        self.array[...] = values

    def assert_intact(self):
        assert (np.delete(self._memory, self._inside) == 0xA5).all(), "a guard byte was written"


def aligned(values, offset_bytes=0):
    return Guarded(np.asarray(values), offset_bytes).array


class Prepared:
    """An argument that goes through a `TileCopy`'s `prepare`, once it is on the device."""

    def __init__(self, copy, array):
        self.copy, self.array = copy, array


def on_device(argument, move):
    if isinstance(argument, Prepared):
        return argument.copy.prepare(move(argument.array))
    return move(argument) if isinstance(argument, np.ndarray) else argument


class Python:
    """`run(body, count, *args)` calls `body(i, *args)` for each i, and leaves results in `args`."""

    name = "python"
    refusal = ms.UsageError

    def device(self, function):
        """`function`, made callable from a body."""
        return function

    def run(self, body, count, *args):
        for i in range(count):
            body(i, *args)


class Njit:
    name = "njit"
    refusal = numba.core.errors.NumbaError

    def device(self, function):
        return numba.njit(function)

    def run(self, body, count, *args):
        compiled = self._compiled(body)
        for i in range(count):
            compiled(i, *args)

    _compiled = staticmethod(cache(numba.njit))


class Cuda:
    """Also `launch(kernel, grid, block, *args)`, for a function that uses the global `cuda`."""

    def device(self, function):
        return self.cuda.jit(device=True)(rebound(function, cuda=self.cuda))

    def run(self, body, count, *args):
        block = min(count, 64)
        self.start(self._per_thread(body), -(-count // block), block, count, *args)

    @cache  # noqa: B019 - targets live as long as the process
    def _per_thread(self, body):
        names = ", ".join(list(inspect.signature(body).parameters)[1:])
        scope = {"cuda": self.cuda, "body": self.device(body), "__name__": __name__}
        exec(
            f"def kernel(thread_count, {names}):\n"
            f"    if cuda.grid(1) < thread_count:\n"
            f"        body(cuda.grid(1), {names})",
            scope,
        )
        return self.cuda.jit(scope["kernel"])

    @cache  # noqa: B019
    def jit(self, kernel):
        return self.cuda.jit(rebound(kernel, cuda=self.cuda))

    def launch(self, kernel, grid, block, *args):
        self.start(self.jit(kernel), grid, block, *args)

    def example(self, name):
        return load_example(name, self.package, self.name)


class Simulator(Cuda):
    name = "simulator"
    refusal = ms.UsageError
    package = "numba"

    @property
    def cuda(self):
        return importlib.import_module("numba.cuda.simulator")

    def to_device(self, array):
        return self.cuda.cudadrv.devicearray.FakeCUDAArray(array)

    def start(self, kernel, grid, block, *args):
        # Given a NumPy array, the simulator would copy it and so lose its offset and strides.
        kernel[grid, block](*(on_device(argument, self.to_device) for argument in args))


class Gpu(Cuda):
    refusal = Exception  # each compiler has classes of its own
    compile_only = False

    def __init__(self, name, package):
        self.name, self.package = name, package

    @property
    def cuda(self):
        return pytest.importorskip(f"{self.package}.cuda")

    @property
    def compute_capability(self):
        return self.cuda.get_current_device().compute_capability

    def start(self, kernel, grid, block, *args):
        if self.compile_only:
            for arch in ("sm_90a", "sm_100"):
                ms.inspect(kernel, tuple(on_device(a, np.asarray) for a in args), arch=arch)
            pytest.skip("compiled, but there is no GPU to run on")
        mirrors = {}
        kernel[grid, block](*(on_device(a, lambda x: self._mirror(x, mirrors)) for a in args))
        self.cuda.synchronize()
        for host, device, skipped in mirrors.values():
            if host.flags.writeable:
                host[:] = device.copy_to_host()[skipped:-1]

    def assert_launch_fails(self, script, case, complaint):
        """In a process of its own, since it ruins the context. It says why once, and where."""
        if self.compile_only:
            pytest.skip("there is no GPU to fail on")
        command = [sys.executable, script, self.package, case]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert done.stdout.count(complaint) == 1, done.stdout + done.stderr
        assert f"{script.name}:" in done.stdout, done.stdout
        assert "the launch failed, having written 0" in done.stdout, done.stdout

    def _mirror(self, array, mirrors):
        """A device array with the same alignment, strides and surroundings."""
        host = root_of(array)
        if host.ctypes.data not in mirrors:
            skipped = host.ctypes.data % 256
            device = self.cuda.to_device(np.pad(host, (skipped, 1)))
            mirrors[host.ctypes.data] = host, device, skipped
        _, device, skipped = mirrors[host.ctypes.data]
        start = device.__cuda_array_interface__["data"][0] + skipped
        interface = {
            "data": (start + array.ctypes.data - host.ctypes.data, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "version": 3,
        }
        return self.cuda.from_cuda_array_interface(interface, owner=device)


COMPILERS = [Gpu("numba_cuda", "numba"), Gpu("mlir", "numba_cuda_mlir")]
CPU_TARGETS = [Python(), Njit(), Simulator()]
CUDA_TARGETS = [CPU_TARGETS[-1], *COMPILERS]
TARGETS = [*CPU_TARGETS, *COMPILERS]
