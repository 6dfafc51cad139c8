"""Fixtures that run a test on every target that suits it."""

import gc

import numba
import pytest
from hypothesis import settings
from targets import COMPILERS, CPU_TARGETS, CUDA_TARGETS, TARGETS, Gpu, Simulator

gc.set_threshold(100_000)  # the compilers keep many objects: collecting took a tenth of a run
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--compile-only",
        action="store_true",
        help="without a GPU, compile each GPU test's first kernel before skipping it",
    )


def _prepared(request, monkeypatch):
    target = request.param
    if isinstance(target, Simulator):
        # What NUMBA_ENABLE_CUDASIM does, for one test.
        monkeypatch.setattr(numba, "cuda", target.cuda)
    if isinstance(target, Gpu) and not target.cuda.is_available():
        if not request.config.getoption("--compile-only"):
            pytest.skip("there is no CUDA GPU here")
        monkeypatch.setattr(target, "compile_only", True)
    return target


def _fixture(name, targets):
    def mark(target):
        return [pytest.mark.gpu] * isinstance(target, Gpu)

    params = [pytest.param(target, id=target.name, marks=mark(target)) for target in targets]
    return pytest.fixture(name=name, params=params)(
        lambda request, monkeypatch: _prepared(request, monkeypatch)
    )


_every = _fixture("target", TARGETS)
_cpu = _fixture("cpu", CPU_TARGETS)  # where a failed check raises an exception
_cuda = _fixture("cuda_target", CUDA_TARGETS)  # where there are blocks and warps
_simulator = _fixture("simulator", CUDA_TARGETS[:1])
_gpu = _fixture("gpu", COMPILERS)


@pytest.fixture(params=COMPILERS, ids=lambda compiler: compiler.name)
def compiler(request):
    """A CUDA compiler, for inspection: `compiler.jit(kernel)` needs no GPU."""
    return request.param
