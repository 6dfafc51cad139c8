"""Compiles a kernel as numba-cuda's `cuda.jit` would, short of loading it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from numba import cuda
from numba.cuda import codegen, dispatcher, lowering, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import driver
from numba.cuda.target import CUDATargetContext
from numba.cuda.typing.typeof import typeof

from ..vector.arch import Arch
from .isolation import forgiving_source, fresh_callees, replaced, with_line_info
from .records import Binary
from .signatures import TypeSystem, pointer_positions

TYPES = TypeSystem("numba-cuda", types, typeof)
ARRAY_DATA_SLOT = 4  # after meminfo, parent, nitems and itemsize
# LTO refuses to link CUDA C++, such as Numba's own float16 arithmetic, unless this flag agrees.
DEBUG_FLAG_AS_IN_NVRTC = ('i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"')


def _fresh_subroutines() -> AbstractContextManager[None]:
    """The compiler caches its helpers whatever their flags, and line tables in one of them would
    stop a later launch from linking."""
    original, ours = CUDATargetContext.compile_subroutine, dict[Any, Any]()

    def compile_subroutine(context: Any, *args: Any, **kwargs: Any) -> Any:
        theirs, context.cached_internal_func = context.cached_internal_func, ours
        try:
            return original(context, *args, **kwargs)
        finally:
            context.cached_internal_func = theirs

    return replaced(CUDATargetContext, "compile_subroutine", compile_subroutine)


def compile_kernel(
    function: Callable[..., Any],
    options: dict[str, Any] | None,
    arguments: dict[str, Any],
    arch: Arch,
) -> Binary:
    options = with_line_info(options or cuda.jit(function).targetoptions)
    options["link"] = list(options.get("link") or ())  # the compiler appends to it
    target = (*arch.compute_capability, arch.suffix)
    device = SimpleNamespace(compute_capability=arch.compute_capability)
    with (
        global_compiler_lock,
        replaced(dispatcher, "get_current_device", lambda: device),
        replaced(codegen.CUDACodeLibrary, "_ensure_cc", lambda library, cc: target),
        _fresh_subroutines(),
        forgiving_source(lowering, "get_func_def_lineno"),
        fresh_callees(
            dispatcher.CUDADispatcher,
            "compile_device",
            lambda callee, known: callee.compile_device(known.args, known.return_type),
        ),
    ):
        kernel = dispatcher._Kernel(function, tuple(arguments.values()), **options)
    library, lto = kernel.library, options["lto"]
    library._llvm_strs = [ir.replace(*DEBUG_FLAG_AS_IN_NVRTC) for ir in library.llvm_strs]

    # This is `library.get_cubin`, but for the line tables.
    linker = driver._Linker(options.get("max_registers"), lineinfo=True, cc=target, lto=lto)
    library._link_all(linker, target)
    cubin = linker.complete().code
    modules = [library.get_lto_ptx(target)] if lto else library.get_asm_strs(target)

    def slots(leaf: Any) -> tuple[int, int]:
        count = len(kernel.target_context.get_arg_packer([leaf]).argument_types)
        return count, ARRAY_DATA_SLOT if isinstance(leaf, types.Array) else 0

    return Binary(
        entry=kernel.entry_name,
        llvm=library.get_llvm_str(),
        ptx_modules=tuple(module.rstrip("\0") for module in modules),
        cubin=bytes(cubin),
        pointers=pointer_positions(arguments, slots),
    )
