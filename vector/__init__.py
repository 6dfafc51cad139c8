"""What a value is: scalars, vectors, their arithmetic, and the compiler back ends."""

from wrapt import register_post_import_hook

from .backends import cache_keys, numba_registration  # noqa: F401


def _register_with_mlir(compiler: object) -> None:
    from .backends import mlir_registration  # noqa: F401


register_post_import_hook(_register_with_mlir, "numba_cuda_mlir")
