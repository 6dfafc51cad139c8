"""Compiles a kernel as numba-cuda-mlir's `cuda.jit` would, short of loading it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import cuda, linker, mlir_optimization, tools, types
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from ..vector.arch import Arch
from .isolation import fresh_callees, replaced, with_line_info
from .records import Binary
from .signatures import TypeSystem, pointer_positions

TYPES = TypeSystem("numba-cuda-mlir", types, typeof)


def compile_kernel(
    function: Callable[..., Any],
    options: dict[str, Any] | None,
    arguments: dict[str, Any],
    arch: Arch,
) -> Binary:
    if options is None:
        options = cuda.jit(annotations_as_signatures=False)(function).targetoptions
    # The carve-out is set on the loaded kernel, and changes no code.
    options = {**with_line_info(options), "chip": str(arch), "shared_memory_carveout": None}

    def capability(as_type: type = str) -> Any:
        return arch.compute_capability if as_type is tuple else str(arch)

    with (
        global_compiler_lock,
        replaced(tools, "get_gpu_compute_capability", capability),
        replaced(linker, "get_gpu_compute_capability", capability),
        fresh_callees(
            MLIRDispatcher,
            "_compile_as_device_callee",
            lambda callee, known: callee._compile_as_device_callee(known.args),
            chip=str(arch),
        ),
    ):
        result = MLIRDispatcher(function, options).compile(tuple(arguments.values())).cres
        # The compiler cannot parse the text that it kept, if a barrier there has a location.
        module = result.metadata["mlir_module"].operation
        result.metadata["mlir_module_optimized"] = module.get_asm(
            enable_debug_info=True, print_generic_op_form=True
        )
        llvm = mlir_optimization.get_llvmir(result)
        ptx = result.metadata["ptx"] or mlir_optimization.get_lto_ptx(result)
    return Binary(
        entry=result.metadata["func_name"],
        llvm=llvm,
        ptx_modules=(ptx.rstrip("\0"),),
        cubin=bytes(result.metadata["cubin"]),
        pointers=pointer_positions(arguments, _slots),
    )


def _slots(leaf: Any) -> tuple[int, int]:
    if isinstance(leaf, types.Array):  # a memref: allocation, data, offset, shape and strides
        return 3 + 2 * leaf.ndim, 1
    return (0 if isinstance(leaf, types.NoneType | types.Omitted) else 1), 0
