"""`policy.view` hands other libraries' arrays to Numba, with no copy and no guessing."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda

import memspace as ms

SCALARS = [ms.float32, ms.int16, ms.float16, ms.bfloat16, ms.float8_e4m3fn, ms.float8_e5m2]
WRONG = [
    (ms.float16, "bfloat16"),
    (ms.bfloat16, "float16"),
    (ms.float8_e4m3fn, "float8_e5m2"),
    (ms.float32, "int32"),
    (ms.int8, "uint8"),
    (ms.int4, "float32"),
    (ms.bfloat16, "int32"),
]
VALUES = [(-1) ** k * (k % 7) for k in range(37)]  # exact in every type, and so are their doubles
each_scalar = pytest.mark.parametrize("scalar", SCALARS, ids=str)


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


class NumPy:
    def array(self, values, name):
        return np.array(values).astype(numpy_dtype(name))

    def values(self, array):
        return array.astype(np.float32).tolist()


class Torch:
    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device
        if device == "cuda" and not self.torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")

    def array(self, values, name):
        tensor = self.torch.tensor(values).to(getattr(self.torch, name)).to(self.device)
        return tensor.requires_grad_(name in ("float32", "bfloat16"))

    def values(self, array):
        return array.detach().cpu().float().tolist()


class CuPy(NumPy):
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def array(self, values, name):
        host = super().array(values, name)
        try:
            return self.cupy.asarray(host)
        except (TypeError, ValueError):
            if not hasattr(ml_dtypes, name):
                raise
            pytest.skip(f"this CuPy has no {name}")

    def values(self, array):
        return super().values(array.get())


@pytest.fixture(params=[NumPy, lambda: Torch("cpu")], ids=["numpy", "torch"])
def on_host(request):
    return request.param()


@pytest.fixture(params=[CuPy, lambda: Torch("cuda")], ids=["cupy", "torch"])
def on_gpu(request, gpu):
    if gpu.compile_only:
        pytest.skip("there is no CUDA GPU here")
    return request.param()


def doubling(scalar):
    load, store = ms.Load(scalar, 8), ms.Store(scalar, 8)

    def body(i, x, y):
        store.masked(y, 8 * i, (load.masked(x, 8 * i).astype(ms.float32) * 2).astype(scalar))

    return load, store, body


def check_doubled(library, scalar, run):
    """The result shows in the array that was viewed, so the view was no copy."""
    load, store, body = doubling(scalar)
    x, y = library.array(VALUES, scalar.name), library.array([0] * 40, scalar.name)
    run(body, load.view(x), store.view(y[1:38]))
    assert library.values(y) == [0, *(2 * value for value in VALUES), 0, 0]


def check_refusals(library):
    for scalar, name in WRONG:
        if not (isinstance(library, CuPy) and hasattr(ml_dtypes, name)):
            with pytest.raises(ms.PolicyError, match=f"Load.view got an array of {name}, but"):
                ms.Load(scalar).view(library.array(VALUES, name))


@each_scalar
def test_host_arrays(cpu, on_host, scalar):
    check_doubled(on_host, scalar, lambda body, x, y: cpu.run(body, 5, x, y))


@each_scalar
def test_device_arrays_as_kernel_arguments(gpu, on_gpu, scalar):
    def run(body, x, y):
        def kernel(x, y):
            on_device(cuda.grid(1), x, y)

        on_device = gpu.device(body)
        gpu.launch(kernel, 1, 5, x, y)

    check_doubled(on_gpu, scalar, run)


def test_a_wrong_host_dtype_is_refused(on_host):
    check_refusals(on_host)


def test_a_wrong_device_dtype_is_refused(on_gpu):
    check_refusals(on_gpu)


def test_strides_and_protection_are_kept():
    array = np.zeros((4, 6), ml_dtypes.bfloat16)[::-2, 1::2]
    array.flags.writeable = False
    view = ms.Load(ms.bfloat16).view(array)
    assert view.dtype == np.uint16 and not view.flags.writeable
    assert (view.ctypes.data, view.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize("scalar", [ms.int4, ms.uint4, ms.float4_e2m1fn], ids=str)
def test_one_value_to_a_byte_is_not_packed(scalar):
    with pytest.raises(ms.PolicyError, match=r"packed by ms\.pack"):
        ms.Load(scalar).view(np.zeros(32, numpy_dtype(scalar.name)))


def test_pytorchs_packed_fp4():
    torch = pytest.importorskip("torch")
    packed = torch.tensor([0x72], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    load = ms.Load(ms.float4_e2m1fn, 2)
    vector = load(load.view(packed), 0)
    assert (vector[0], vector[1]) == (1, 6)


def test_a_list_is_refused():
    with pytest.raises(ms.PolicyError, match="got a list"):
        ms.Store(ms.float32).view([1.0])


def test_a_lazily_negated_tensor_is_refused():
    """Its memory holds the opposite of its values."""
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="neg"):
        ms.Load(ms.float32).view(torch.tensor([1j]).conj().imag)
