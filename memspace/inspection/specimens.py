"""The smallest kernel that uses a policy, for `memspace explain`."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import memspace as ms

THREADS = 32


@dataclass(frozen=True)
class Specimen:
    source: str
    function: Callable[..., None]
    signature: str


def specimen(policy: ms.Load | ms.Store, masked: bool, cuda: Any) -> Specimen:
    """The source is run as it is shown. It holds only our own words, and integers."""
    scalar, size = policy.scalar, policy.access_size
    call = "policy.masked" if masked else "policy"
    shared = policy.space is ms.MemorySpace.SHARED
    plain = f'(ms.{scalar.name}, {size}, "global")'
    # Every lane must reach the output, or the assembler would narrow the access.
    if isinstance(policy, ms.Store):
        setup = [f"load = ms.Load{plain}"]
        body = [f"{call}({'tile' if shared else 'y'}, i, load(x, i))"]
        body += ["cuda.syncthreads()", "y[i] = tile[cuda.threadIdx.x]"] * shared
    else:
        value = f"{call}({'tile' if shared else 'x'}, i)"
        is_whole_bytes = size * scalar.bits >= 8
        setup = [f"store = ms.Store{plain}"] * is_whole_bytes
        body = ["tile[cuda.threadIdx.x] = x[i]", "cuda.syncthreads()"] * shared
        body += [f"store(y, i, {value})" if is_whole_bytes else f"y[i] = {value}[0]"]
    tile = [f"tile = ms.shared_array({THREADS * size}, ms.{scalar.name})"] * shared
    body = [*tile, f"i = cuda.grid(1) * {size}", *body]
    source = "\n".join([*setup, "def kernel(x, y):", *(f"    {row}" for row in body)])

    file = f"<explain-{hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"__name__": __name__, "ms": ms, "cuda": cuda, "policy": policy}
    exec(compile(source, file, "exec"), names)
    return Specimen(source, names["kernel"], f"{scalar.dtype}[::1], {scalar.dtype}[::1]")
