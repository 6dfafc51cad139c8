"""The report against a count that shares no code with it, from a build with no line tables."""

import re
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
from inspection.samples import FIXTURES, cuda_of, each_compiler, everyday_kernels

from memspace.inspection import inspect, inspect_ptx
from memspace.inspection.toolkit import find_nvdisasm

nvjitlink = pytest.importorskip("cuda.bindings.nvjitlink")

PTX_KERNELS = [
    (path.name, kernel)
    for path in sorted(FIXTURES.glob("*.ptx"))
    for kernel in re.findall(r"\.entry (\w+)", path.read_text())
]
SPACE_LETTERS = {"G": "global", "S": "shared", "L": "local", "C": "const", "": "generic"}
SUFFIX_BYTES = [("8", 1), ("16", 2), ("64", 8), ("128", 16), ("F32x4", 16)]


def count_accesses(cubin, folder, functions=None):
    path = folder / "plain.cubin"
    path.write_bytes(cubin)
    counts = Counter()
    listing = subprocess.check_output([find_nvdisasm(), "-c", path], text=True)
    for section in listing.split("\n.text.")[1:]:
        if functions and not any(name in section.partition(":")[0] for name in functions):
            continue
        for guard, opcode, operands in re.findall(r"\*/ +(@\S+ )?([A-Z]\S*)(.*);", section):
            name, *suffixes = opcode.split(".")
            suffixes = {s if "x" in s else s.lstrip("USF") for s in suffixes}
            nbytes = max((n for suffix, n in SUFFIX_BYTES if suffix in suffixes), default=4)
            plain = re.fullmatch(r"(LD|ST|ATOM|RED)([GSLC]?)", name)
            if guard == "@!PT " or re.search(r"c\[0x[^3]\]\[", operands):
                continue
            if name == "LDSM":
                counts["load", "shared", 4 * int(opcode[-1])] += 1
            elif name == "LDGSTS":
                counts["load", "global", nbytes] += 1
            elif name == "TLD":
                counts["load", "texture", None] += 1
            elif plain:
                op = {"LD": "load", "ST": "store"}.get(plain[1], "atomic")
                counts[op, "global" if name == "RED" else SPACE_LETTERS[plain[2]], nbytes] += 1
    assert counts
    return counts


def assemble(ptx, arch):
    linker = nvjitlink.create(1, [f"-arch={arch}"])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "ptx")
    nvjitlink.complete(linker)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
    nvjitlink.get_linked_cubin(linker, cubin)
    nvjitlink.destroy(linker)
    return cubin


def reported(report):
    return Counter((a.op, a.space, a.nbytes) for a in report.accesses)


@pytest.mark.parametrize(("file", "kernel"), PTX_KERNELS)
def test_ptx_from_nvcc_nvrtc_and_triton(file, kernel, tmp_path):
    text = (FIXTURES / file).read_text()
    report = inspect_ptx(text, kernel=kernel)
    cubin = assemble(text, report.arch)
    functions = ["lookup", "first"] if kernel == "lookup" else [kernel]
    assert reported(report) == count_accesses(cubin, tmp_path, functions)


def numba_cuda_cubin(function, signature, monkeypatch):
    """What a launch would load: only the device is pretended."""
    from numba import cuda
    from numba.cuda import codegen, dispatcher

    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: device)
    monkeypatch.setattr(codegen.CUDACodeLibrary, "_ensure_cc", lambda library, cc: (9, 0, ""))
    monkeypatch.setattr(dispatcher._Kernel, "bind", lambda kernel: None)
    return cuda.jit(function).compile(f"void({signature})").library.get_cubin().code


def mlir_cubin(function, signature, monkeypatch):
    from numba_cuda_mlir import compiler
    from numba_cuda_mlir.numba_cuda.cudadrv import devices

    context = SimpleNamespace(device=SimpleNamespace(compute_capability=(9, 0)))
    monkeypatch.setattr(devices, "get_context", lambda: context)
    return compiler.compile_cubin(function, f"void({signature})")


@each_compiler
@pytest.mark.parametrize("name", ["norm", "matmul", "histogram", "pick", "rotate"])
def test_numba_kernels(compiler, name, tmp_path, monkeypatch):
    cuda = cuda_of(compiler)
    function, signature = everyday_kernels(cuda)[name]
    report = inspect(cuda.jit(function), signature, "sm_90")
    # Built second, so that it also shows whether inspection left anything behind.
    build = numba_cuda_cubin if compiler == "numba-cuda" else mlir_cubin
    assert reported(report) == count_accesses(build(function, signature, monkeypatch), tmp_path)
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    for access in report.accesses:
        assert access.line and access.file.endswith("samples.py")
        assert (access.array in parameters) == (access.space in ("global", "generic")), access
