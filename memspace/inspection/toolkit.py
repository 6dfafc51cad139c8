"""NVIDIA's assembler and disassembler. Neither needs a GPU or a driver."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from ..vector.arch import OLDEST_SM, Arch
from .records import InspectionError

INSTALL = "install memspace with its cu13, cu12 or mlir extra"


def require_target(arch: Arch) -> None:
    """Given a GPU that it does not know, a compiler takes an older one or fails obscurely."""
    try:
        from cuda.bindings import nvjitlink, nvrtc

        version = ".".join(map(str, nvjitlink.version()))
        _, known = nvrtc.nvrtcGetSupportedArchs()
    except (ImportError, RuntimeError):
        raise InspectionError(f"Assembling needs nvJitLink and NVRTC: {INSTALL}.") from None
    if arch.sm not in known:
        names = ", ".join(f"sm_{sm}" for sm in known if sm >= OLDEST_SM)
        raise InspectionError(f"CUDA {version} cannot assemble for {arch}: it knows {names}.")


def assemble(ptx: str, arch: Arch) -> bytes:
    """A cubin that records the PTX line of each instruction."""
    require_target(arch)
    from cuda.bindings import nvjitlink

    options, code = [f"-arch={arch}", "-lineinfo"], ptx.encode(errors="replace")
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError:
        raise InspectionError(f"This CUDA toolkit cannot assemble for {arch}.") from None
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, code, len(code), "input.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        reason = log.decode(errors="replace").strip("\0 \n") or error
        raise InspectionError(f"The PTX does not assemble for {arch}: {reason}") from None
    finally:
        nvjitlink.destroy(linker)


def disassemble(cubin: bytes) -> str:
    """The machine code, with source lines and PTX lines as comments."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [find_nvdisasm(), "-c", "-gi", "-gp", "-ndf", str(path)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise InspectionError(f"{command[0]} cannot read the cubin: {done.stderr.strip()}")
    return done.stdout


@cache
def find_nvdisasm() -> str:
    from cuda import pathfinder

    # Older releases of cuda-pathfinder find only libraries.
    find = getattr(pathfinder, "find_nvidia_binary_utility", shutil.which)
    path = find("nvdisasm") or shutil.which("nvdisasm")
    if not path:
        raise InspectionError(
            "Reading machine code needs nvdisasm: pip install nvidia-cuda-nvdisasm, "
            "or put the CUDA toolkit's on PATH."
        )
    return path
