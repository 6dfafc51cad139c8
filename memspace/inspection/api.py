"""The two entry points: they choose the compiler and put the report together."""

from __future__ import annotations

import importlib
import inspect as python_inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..compilers import mlir_problem, numba_cuda_problem
from ..vector.arch import Arch, compiling_for
from ..vector.backends.jitted import python_function
from .advice import advise
from .isolation import hushed
from .llvm import read_llvm
from .machine import read_binary
from .ptx import Module, parse_ptx
from .ptx_memory import ptx_movement
from .records import Binary, Findings, InspectionError, Parameter
from .report import Report
from .signatures import TypeSystem, describe_pointer, leaves
from .sources import read_sources
from .toolkit import assemble, require_target

DEFAULT_ARCH = "sm_90"
# By name: our module for it, the class of its kernels, and why it may be unusable.
GPU_COMPILERS: dict[str, tuple[str, str, Callable[[], str | None]]] = {
    "numba-cuda": (".with_numba_cuda", "CUDADispatcher", numba_cuda_problem),
    "numba-cuda-mlir": (".with_mlir", "MLIRDispatcher", mlir_problem),
}


def inspect(
    kernel: Any, signature: Any, arch: str = DEFAULT_ARCH, *, compiler: str | None = None
) -> Report:
    """Compile a kernel for `arch`, with no GPU, and report its memory accesses.

    `signature` is a string such as "float32[::1], int64", Numba types, or example arguments.
    `arch="cpu"` inspects the `njit` form. `compiler` ("numba-cuda" or "numba-cuda-mlir") is for
    plain functions: a jitted kernel brings its own.
    """
    function = python_function(kernel)
    if function is None:
        raise TypeError(
            f"inspect takes a Numba kernel or a Python function, not a {type(kernel).__name__}; "
            "for PTX, use inspect_ptx."
        )
    if arch == "cpu":
        return _inspect_on_cpu(kernel, function, signature)
    target = Arch.parse(arch)
    compiler = choose_compiler(kernel, compiler)
    require_target(target)
    module, kernel_class = compiler_module(compiler), GPU_COMPILERS[compiler][1]
    arguments = _arguments(function, signature, module.TYPES)
    options = kernel.targetoptions if type(kernel).__name__ == kernel_class else None
    if options and options.get("device"):
        raise InspectionError(
            f"{function.__name__} is a device function: inspect a kernel that calls it."
        )
    with compiling_for(target), hushed():
        try:
            binary = module.compile_kernel(function, options, arguments, target)
        except Exception as error:  # each compiler has classes of its own
            if excess := re.search(r"too much shared data \((\w+) bytes, (\w+) max", str(error)):
                used, limit = (int(number, 16) for number in excess.groups())
                raise InspectionError(
                    f"{function.__name__} declares {used} bytes of shared memory, but {target} "
                    f"allows {limit}. A launch on Hopper allows more from CUDA 13 on: "
                    'inspect with arch="sm_90a".'
                ) from None
            raise
    findings = read_binary(binary, function.__name__, target, compiler)
    return _report(findings, binary.pointers.values())


def inspect_ptx(text: str | bytes, arch: str | None = None, *, kernel: str | None = None) -> Report:
    """Assemble PTX from any compiler and report its memory accesses.

    `arch` defaults to the text's `.target`. `kernel` names the entry, if there are several.
    """
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    if not isinstance(text, str):
        raise TypeError(f"inspect_ptx takes the PTX as text, not a {type(text).__name__}.")
    text = text.rstrip("\0").replace("\r\n", "\n")  # NVRTC leaves C's terminator on
    module = parse_ptx(text)
    entry = _choose_entry(module, kernel)
    for function in module.functions.values():
        for statement in function.statements:
            ptx_movement(statement)  # refuses what would crash the assembler
    target = Arch.parse(module.target if arch is None else arch)
    binary = Binary(entry, "", (text,), assemble(text, target))
    return _report(read_binary(binary, entry, target, "PTX"), ())


def compiler_module(compiler: str) -> Any:
    """Imported on demand, since each imports its compiler."""
    return importlib.import_module(GPU_COMPILERS[compiler][0], __package__)


def _inspect_on_cpu(kernel: Any, function: Callable[..., Any], signature: Any) -> Report:
    from . import with_njit

    arguments = _arguments(function, signature, with_njit.TYPES)
    options = kernel.targetoptions if type(kernel).__name__ == "CPUDispatcher" else None
    local_types = kernel.locals if options else {}
    with hushed():
        entry, llvm, assembly = with_njit.compile_function(
            function, options, local_types, arguments
        )
    pointers = {}
    for argument in arguments.items():
        for name, leaf in leaves(*argument):
            if pointer := describe_pointer(name, leaf):
                pointers[with_njit.data_argument(name, leaf)] = pointer
    names = {value: pointer.name for value, pointer in pointers.items()}
    accesses, instructions = read_llvm(llvm, entry, names, on_cpu=True)
    findings = Findings(
        name=function.__name__,
        arch="cpu",
        compiler="njit",
        accesses=tuple(accesses),
        instructions=tuple(instructions),
        llvm=llvm,
        assembly=assembly,
        llvm_accesses=tuple(accesses),
    )
    return _report(findings, pointers.values())


def _report(findings: Findings, parameters: Iterable[Parameter]) -> Report:
    by_name = {parameter.name: parameter for parameter in parameters}
    accesses = findings.accesses
    if findings.arch == "cpu":  # a vectorised loop has a scalar remainder, which needs no advice
        wide = {(a.line, a.op, a.array) for a in accesses if (a.nbytes or 0) >= 16}
        accesses = tuple(a for a in accesses if (a.line, a.op, a.array) not in wide)
    advice = advise(accesses, by_name, in_numba=findings.compiler != "PTX")
    sources = read_sources(each.file for each in findings.instructions)
    return Report(**vars(replace(findings, advice=advice, sources=sources)))


def choose_compiler(kernel: Any, wanted: str | None) -> str:
    import numba

    if wanted is not None and wanted not in GPU_COMPILERS:
        raise InspectionError(f"compiler={wanted!r} is none of {', '.join(GPU_COMPILERS)}.")
    own = next((n for n, row in GPU_COMPILERS.items() if type(kernel).__name__ == row[1]), None)
    if own and wanted not in (None, own):
        raise InspectionError(f"compiler={wanted!r} cannot inspect a kernel jitted by {own}.")
    usable = (name for name, row in GPU_COMPILERS.items() if row[2]() is None)
    compiler = own or wanted or next(usable, "numba-cuda")
    if problem := GPU_COMPILERS[compiler][2]():
        raise InspectionError(problem)
    if compiler == "numba-cuda" and numba.config.ENABLE_CUDASIM:
        raise InspectionError(
            "The CUDA simulator compiles nothing, so there is no code to inspect: "
            "unset NUMBA_ENABLE_CUDASIM. Inspection needs no GPU."
        )
    return compiler


def _arguments(function: Callable[..., Any], signature: Any, system: TypeSystem) -> dict[str, Any]:
    names = list(python_inspect.signature(function).parameters)
    argument_types = system.argument_types(signature)
    if len(names) != len(argument_types):
        raise InspectionError(
            f"{function.__name__}({', '.join(names)}) takes {len(names)} argument(s), "
            f"but the signature has {len(argument_types)}."
        )
    return dict(zip(names, argument_types, strict=True))


def _choose_entry(module: Module, wanted: str | None) -> str:
    kernels = [function.name for function in module.functions.values() if function.is_kernel]
    if not kernels:
        raise InspectionError("The PTX has no kernel (.entry) to inspect.")
    if wanted is None and len(kernels) == 1:
        return kernels[0]
    if wanted is None or wanted not in kernels:
        problem = "has several kernels" if wanted is None else f"has no kernel {wanted!r}"
        raise InspectionError(f"The PTX {problem}: name one of {', '.join(kernels)}.")
    return wanted
