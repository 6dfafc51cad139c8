"""What the compiled builders share: LLVM's opcodes, and what NVVM needs beyond them."""

from __future__ import annotations

from typing import Any

from numba.core.analysis import compute_cfg_from_blocks

from ..arch import Arch, pinned_arch
from ..emit.builder import GpuBuilder, Handle
from ..scalars import Scalar

ADDRESS_SPACES = {"generic": 0, "global": 1, "shared": 3}

# By scalar kind: unsigned, signed, float.
_OPCODES = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("udiv", "sdiv", "fdiv"),
    "rem": ("urem", "srem", "frem"),
    "shr": ("lshr", "ashr", None),
}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def binary_opcode(name: str, scalar: Scalar) -> str:
    return _OPCODES.get(name, (name,) * 3)[2 if scalar.is_float else scalar.is_signed] or name


def predicate(symbol: str, scalar: Scalar) -> str:
    name = _PREDICATES[symbol]
    if scalar.is_float:
        return ("u" if name == "ne" else "o") + name
    return name if name in ("eq", "ne") else "us"[scalar.is_signed] + name


def cast_opcode(source: Scalar, target: Scalar) -> str:
    if source.is_float and target.is_float:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if target.bits < source.bits:
        return "trunc"
    return "sext" if source.is_signed else "zext"


def target_arch(compute_capability: tuple[Any, ...], is_launch: bool) -> Arch:
    """From Hopper on, both compilers build a launched kernel for the `a` target, unannounced."""
    major, minor, *suffix = compute_capability
    default = "a" if is_launch and major >= 9 else ""
    return pinned_arch.get() or Arch(major * 10 + minor, suffix[0] if suffix else default)


# An explicit rounding keeps the compiler and the assembler from fusing or approximating.
_FLOAT_INSTRUCTIONS = {
    **{name: f"{name}.rn.f{{0}}" for name in ("add", "sub", "mul", "div", "fma")},
    "rint": "cvt.rni.f{0}.f{0}",
    "trunc": "cvt.rzi.f{0}.f{0}",
    "ceil": "cvt.rpi.f{0}.f{0}",
    "floor": "cvt.rmi.f{0}.f{0}",
}


class Nvvm(GpuBuilder):
    """The arithmetic of both CUDA compilers, which must give the CPU's bits."""

    simd = False

    def while_loop_headers(self) -> list[int]:
        blocks = self.lowering.blocks
        headers = compute_cfg_from_blocks(blocks).loops()
        return [label for label in headers if not any(blocks[label].find_exprs("iternext"))]

    def integer_binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        raise NotImplementedError

    def binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        if scalar.is_float:
            return self.intrinsic(name, scalar, left, right)
        return self.integer_binary(name, scalar, left, right)

    def intrinsic(self, name: str, scalar: Scalar, *operands: Handle) -> Handle:
        if name == "ctpop":
            return self.call(f"llvm.ctpop.i{scalar.bits}", scalar, list(operands))
        if name == "rem":
            return self.call("__nv_fmod" + "f" * (scalar.bits == 32), scalar, list(operands))
        registers = ", ".join(f"${k}" for k in range(len(operands) + 1))
        text = f"{_FLOAT_INSTRUCTIONS[name].format(scalar.bits)} {registers};"
        constraints = "=" + ",".join(("f" if scalar.bits == 32 else "d") * (len(operands) + 1))
        return self.ptx(text, constraints, [scalar], list(operands), True)[0]
