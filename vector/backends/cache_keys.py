"""Puts this memspace's identity in the key of everything that `cache=True` saves or loads.

A key is needed before its function is compiled, when nobody can tell whether it reaches memspace,
perhaps through another library. So every key carries it.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from ..version import VERSION

# Each compiler has its own copy of Numba's cache.
_CACHE_MODULES = (
    "numba.core.caching",
    "numba.cuda.core.caching",
    "numba_cuda_mlir.numba_cuda.core.caching",
)


def _source_digest() -> str:
    """Two commits can share a release number."""
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(Path(__file__).parents[2], followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py") and name[:-3].isidentifier():  # not an editor's lock file
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


# Taken at import: an upgrade may replace the files under a running process.
_IDENTITY = "memspace", VERSION, _source_digest()


def _with_identity(index_key: Callable[..., Any], cache: Any, args: Any, kwargs: Any) -> Any:
    return *index_key(*args, **kwargs), _IDENTITY


def _extend_keys(module: ModuleType) -> None:
    wrap_function_wrapper(module, "Cache._index_key", _with_identity)


for _name in _CACHE_MODULES:
    register_post_import_hook(_extend_keys, _name)
