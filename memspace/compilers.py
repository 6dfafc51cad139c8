"""One sentence for each way that a CUDA compiler can be unusable."""

from __future__ import annotations

import warnings
from importlib import metadata

import numpy as np


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def numba_cuda_problem() -> str | None:
    """Why numba-cuda cannot compile here, or None if it can. Imports no compiler."""
    if installed_version("numba-cuda") is None:
        return "numba-cuda is not installed: install memspace with its cu13 or cu12 extra."
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        return (
            f"numba-cuda cannot compile anything under NumPy {np.__version__}: "
            "install 'numpy<2.5', or use numba-cuda-mlir (the mlir extra)."
        )
    return None


def mlir_problem() -> str | None:
    if installed_version("numba-cuda-mlir") is None:
        return "numba-cuda-mlir is not installed: install memspace with its mlir extra."
    return None


PROBLEMS = {"numba-cuda": numba_cuda_problem, "numba-cuda-mlir": mlir_problem}
CUDA_MODULES = {"numba-cuda": "numba.cuda", "numba-cuda-mlir": "numba_cuda_mlir.cuda"}


def usable_compiler() -> str | None:
    """The first of "numba-cuda" and "numba-cuda-mlir" that can compile here. Imports neither.

    If there is none only because numba-cuda is broken, a warning says why.
    """
    name = next((name for name, problem in PROBLEMS.items() if problem() is None), None)
    if name is None and installed_version("numba-cuda"):
        warnings.warn(str(numba_cuda_problem()), stacklevel=2)
    return name
