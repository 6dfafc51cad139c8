"""Arrays, and peers in CUDA C++, for the GPU benchmarks."""

from __future__ import annotations

import ctypes
import hashlib
import subprocess
import types
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from example_modules import load_example
from harness import GIB, gigabytes_per_second

ROOT = Path(__file__).parents[1]
PEERS, BUILD = ROOT / "benchmarks" / "peers", ROOT / "build" / "peers"
LIMIT = "CUDA C++ copy"


def build(name: str, sm: int) -> Path:
    source = PEERS / f"{name}.cu"
    library = BUILD / f"{name}-{sm}-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        target = f"-gencode=arch=compute_{sm}{'a' * (sm >= 90)},code=sm_{sm}{'a' * (sm >= 90)}"
        options = ["-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC", "-Xlinker=-s", target]
        subprocess.run(["nvcc", *options, source, "-o", library], check=True)
    return library


def cpp(name: str, function: str, *args: Any) -> Callable[[], object]:
    """A launch of a peer. Its parameters are pointers and 64-bit integers."""
    major, minor = torch.cuda.get_device_capability()
    library = ctypes.CDLL(str(build(name, major * 10 + minor)))
    words = [ctypes.c_uint64(a.data_ptr() if torch.is_tensor(a) else a) for a in args]
    return partial(getattr(library, function), *words)


def random_bytes(nbytes: int) -> torch.Tensor:
    return torch.randint(0, 256, (nbytes,), dtype=torch.uint8, device="cuda")


def random_tensor(shape: Any, dtype: torch.dtype) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, device="cuda", dtype=dtype)
    return torch.randint(0, 100, shape, device="cuda", dtype=dtype)


def bound(cuda: Any, launcher: Callable[..., object], *args: Any) -> Callable[[], object]:
    """A launch whose tensors were converted beforehand. bfloat16 travels as its bits."""

    def converted(tensor: torch.Tensor) -> Any:
        is_foreign = tensor.dtype in (torch.bfloat16, torch.float8_e4m3fn)
        bits = torch.uint16 if tensor.itemsize == 2 else torch.uint8
        return cuda.as_cuda_array(tensor.view(bits) if is_foreign else tensor, sync=False)

    return partial(launcher, *(converted(a) if torch.is_tensor(a) else a for a in args))


def example(cuda: Any, name: str) -> types.ModuleType:
    return load_example(name, cuda.__name__.removesuffix(".cuda"))


@cache
def limit() -> dict[str, float]:
    """The peer that every streaming kernel is held against."""
    source, out = random_bytes(GIB), random_bytes(GIB)
    launches = (cpp("copy", "copy", source, out, GIB // 16, n) for n in (128, 256, 512))
    return {LIMIT: gigabytes_per_second(2 * GIB, *launches)}
