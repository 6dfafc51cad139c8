"""The likely cause of each narrow, generic or spilled access, and the policy that would fix it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .records import Access, Note, Parameter

WIDE_BYTES = 16
OPERAND_BYTES = 4  # what a thread holds of a matrix's row, and so the most that it can load at once
POLICIES = {"load": "Load", "store": "Store", "atomic": "AtomicAdd"}

# By cause: the topic, the explanation, the fix in a Numba kernel, and the fix in any other.
CAUSES = {
    "spill": (
        "spilled",
        "More values are live than there are registers, so some wait in local memory.",
        "Raise max_registers or loosen launch_bounds, or keep narrow lanes packed in an ms.Vector.",
        "Raise the register limit, or hold less data per thread.",
    ),
    "local": (
        "local",
        "A per-thread array is in local memory, likely because its index is a run-time value "
        "or its address is passed to a call, such as a print.",
        "An ms.Vector stays in registers whatever the index.",
        "Unroll the loop, so that every index is a constant.",
    ),
    "generic": (
        "generic",
        "The compiler cannot tell the memory space of {subject}, likely because the address "
        "is chosen at run time, or passes through inline PTX or a call.",
        'Name the space: ms.{policy}({arguments}, space="global"), or "shared".',
        "Convert the address with cvta, and name the space in the instruction.",
    ),
    "strided and generic": (
        "generic",
        "The last axis of {array} may be strided, and in adding the strides the compiler loses "
        "the memory space of {subject}.",
        'Pass a C-contiguous array (::1), and use ms.{policy}({arguments}, "global").',
        "",
    ),
    "unused lanes": (
        "narrow",
        "The assembler cut {subject} down from {ptx_nbytes} bytes, likely because some lanes "
        "are never used.",
        "Use every lane, or give ms.{policy} a smaller access_size.",
        "Use every lane, or load less.",
    ),
    "operand a": (
        "narrow",
        "A product's left operand is read one scalar at a time in {subject}, as k does not run "
        "along the array's last axis.",
        'Store it as [m, k], and load it with a("row").',
        "Store it as [m, k].",
    ),
    "operand b": (
        "narrow",
        "A product's right operand is read one scalar at a time in {subject}, as k does not run "
        "along the array's last axis.",
        'Store it as [n, k], and load it with b("col").',
        "Store it as [n, k].",
    ),
    "strided": (
        "narrow",
        "The last axis of {array} may be strided, so {subject} moves one scalar at a time.",
        'Pass a C-contiguous array (::1), and use ms.{policy}({arguments}, "{space}").',
        "",
    ),
    "scalar": (
        "narrow",
        "Each thread moves under 16 bytes in {subject}, as the compiler cannot prove that "
        "more are adjacent and aligned.",
        'If a thread can take adjacent scalars, ms.{policy}({arguments}, "{space}") moves 16.',
        "Use a 16-byte type such as float4, or in Triton tl.multiple_of and more items a thread.",
    ),
}


def advise(
    accesses: Iterable[Access], parameters: Mapping[str, Parameter], in_numba: bool
) -> tuple[Note, ...]:
    lines: dict[tuple[str, str, str | None], set[int | None]] = defaultdict(set)
    for access in accesses:
        parameter = parameters.get(access.array or "", Parameter(""))
        if cause := _cause(access, parameter):
            topic, why, numba_fix, other_fix = CAUSES[cause]
            message = f"{why} {numba_fix if in_numba else other_fix}"
            lines[topic, _fill(message, access, parameter), access.file].add(access.line)
    return tuple(Note(*key, tuple(sorted(filter(None, found)))) for key, found in lines.items())


def _cause(access: Access, parameter: Parameter) -> str | None:
    if access.edge:
        return None
    if access.space == "local":
        return "spill" if access.kind == "spill" else "local"
    if access.space == "generic":
        return "generic" if parameter.contiguous else "strided and generic"
    nbytes = access.nbytes or WIDE_BYTES
    if access.purpose == "reduction":
        return None  # one value for each warp
    if access.purpose:
        return access.purpose if nbytes < OPERAND_BYTES else None
    could_widen = access.kind == "plain" and access.space in ("global", "shared")
    from_atomic = access.op == "atomic" or "atom." in (access.ptx or "")
    if not could_widen or from_atomic or nbytes >= WIDE_BYTES:
        return None
    if (access.ptx_nbytes or 0) > nbytes:
        return "unused lanes"
    if re.search(r"\.v[24]\.", access.ptx or "") or nbytes > (parameter.scalar_nbytes or nbytes):
        return None  # already a vector, whose size somebody chose
    return "scalar" if parameter.contiguous else "strided"


def _fill(message: str, access: Access, parameter: Parameter) -> str:
    arguments = "scalar, access_size"
    if parameter.scalar_nbytes and not (parameter.scalar or "").startswith("complex"):
        arguments = f"ms.{parameter.scalar}, {WIDE_BYTES // parameter.scalar_nbytes}"
    preposition = {"load": "from", "store": "to", "atomic": "on"}[access.op]
    subject = f"the {access.op} {preposition} {access.array}"
    return message.format(
        subject=subject if access.array else f"a {access.space} {access.op}",
        array=access.array,
        space=access.space,
        policy=POLICIES[access.op],
        arguments=arguments,
        ptx_nbytes=access.ptx_nbytes,
    )
