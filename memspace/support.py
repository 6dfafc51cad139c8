"""What each architecture has, as Markdown made from the instruction tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .fragments import instructions as matrix
from .policies.atomics import NATIVE_ADDS, VECTOR_ADDS
from .policies.cache_hints import CACHE_HINTS
from .policies.vector_plan import WIDTH_NEEDS
from .tiles.tile_copy import COPY_METHODS
from .vector.arch import Arch, Needs
from .vector.gpu_conversions import CONVERSIONS
from .vector.scalars import SCALARS, bin1

TESTED_ON = Arch(90, "a")

_INTRODUCTION = f"""\
# Support

What each architecture has. `memspace support` prints this page from the library's own tables.

The tests run on Hopper ({TESTED_ON}) alone. "run" means that the instruction has run there.
Code for other architectures is assembled and disassembled, and "assembled, not run" marks
what Hopper lacks.
"""

Row = tuple[Any, ...]  # its cells, and last its `Needs`


def _listed(items: Iterable[Any]) -> str:
    return ", ".join(map(str, items))


def _section(title: str, remark: str, headings: tuple[str, ...], rows: Iterable[Row]) -> str:
    headings += ("Architectures", "Hardware")
    lines = [headings, ("---",) * len(headings)]
    for *cells, needs in rows:
        status = "run" if needs.met_by(TESTED_ON) else "assembled, not run"
        lines.append((*map(str, cells), str(needs), status))
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {title}\n\n{remark}\n\n{table}"


def _products(table: Iterable[matrix.Instruction]) -> Iterator[Row]:
    for row in table:
        yield row.operand, row.shape_name, _listed(row.accumulators), row.needs


def _wmma_products() -> Iterator[Row]:
    for operand, *cells, needs in _products(matrix.WMMA):
        if operand is bin1:
            yield "bin1, `mma`", *cells, matrix.WMMA_AND_NEEDS
        yield "bin1, `mma_xor`" if operand is bin1 else operand, *cells, needs


def _tensor_memory() -> Iterator[Row]:
    yield "`allocate`, `free`, `wait` and `sync`", matrix.TENSOR_NEEDS
    for name in matrix.TENSOR_SHAPES:
        yield f"`Load` and `Store` of {name}", matrix.TENSOR_NEEDS
    yield "`shift_down`", matrix.TENSOR_SHIFT_NEEDS


def support_table() -> str:
    """The text of docs/support.md, less its last newline."""
    sections = [
        _section(
            "Scalars",
            "Every scalar can be loaded, stored and converted everywhere.",
            ("Scalar", "Bits"),
            ((scalar, scalar.bits, Needs()) for scalar in SCALARS.values()),
        ),
        _section(
            "Conversions",
            "These have a fast form. Other pairs and architectures get the same bits from portable "
            "code.",
            ("From", "To", "Roundings"),
            (
                (_listed(row.sources), _listed(row.targets), _listed(row.roundings), row.needs)
                for row in CONVERSIONS
            ),
        ),
        _section(
            "Access widths",
            "32 bytes takes `max_bytes=32`, and global memory.",
            ("Bytes",),
            WIDTH_NEEDS.items(),
        ),
        _section(
            "Cache hints",
            "For `cache=`, on global memory.",
            ("Hint", "For"),
            ((f"`{h.name}`", _listed(h.operations), h.needs) for h in CACHE_HINTS.values()),
        ),
        _section(
            "Atomic adds",
            "Older architectures add lane by lane, or by a compare-and-swap loop.",
            ("Scalar", "One instruction adds"),
            [
                *((scalar, "a lane", needs) for scalar, needs in NATIVE_ADDS.items()),
                *((s, "a vector, in global memory", needs) for s, needs in VECTOR_ADDS.items()),
            ],
        ),
        _section(
            "Tile copies",
            "For `ms.TileCopy`.",
            ("Method",),
            ((f"`{method}`", needs) for method, needs in COPY_METHODS.items()),
        ),
        _section(
            "WMMA",
            "For `ms.Wmma`, which takes any multiple of a shape.",
            ("Operand", "Shape", "Accumulators"),
            _wmma_products(),
        ),
        _section(
            "mma.sync",
            "For `ms.Mma`, which picks the largest shape that the architecture has. Where the "
            "assembler would\nemulate an instruction, it widens the operands itself: see "
            "[fragments](fragments.md).",
            ("Operand", "Shape", "Accumulators"),
            _products(matrix.MMA),
        ),
        _section(
            "wgmma",
            "For `ms.mma_tiles`, which uses `mma.sync` elsewhere. Any multiple of n up to "
            f"{matrix.WGMMA_COLUMNS} serves.",
            ("Operand", "Shape", "Accumulators"),
            _products(matrix.WGMMA),
        ),
        _section(
            "Matrix moves",
            "For `ms.Mma` in shared memory. Without `stmatrix`, each thread stores its share.",
            ("Instruction",),
            [
                ("`ldmatrix`, `ldmatrix.trans`", Needs()),
                ("`stmatrix`, `stmatrix.trans`", matrix.STMATRIX_NEEDS),
            ],
        ),
        _section(
            "Tensor memory",
            "For `ms.TensorMemory`, with CTA groups 1 and 2.",
            ("Operation",),
            _tensor_memory(),
        ),
    ]
    return "\n".join([_INTRODUCTION, *sections]).rstrip()
