"""`mma_tiles`: a block multiplies two shared tiles, on Hopper by `wgmma`."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..fragments.instructions import MATRIX_TYPES, MMA, WGMMA, WGMMA_COLUMNS, Instruction
from ..fragments.products import mma
from ..fragments.shapes import Mma
from ..fragments.values import CELL_MAJOR, FragmentValue
from ..fragments.wmma import register_type
from ..policies.policy import Load
from ..policies.rows import Caller
from ..vector.emit.builder import on_gpu
from ..vector.emit.ptx import ptx
from ..vector.emit.threads import WARP_THREADS
from ..vector.emit.values import Value, as_value, concat
from ..vector.errors import UsageError
from ..vector.operation import operation
from ..vector.scalars import Scalar, uint32
from .layouts import CHUNK_BYTES
from .shared_tile import SharedTile
from .team import MAX_BLOCK_THREADS, check_block, member_index

_MAX_WARPS = MAX_BLOCK_THREADS // WARP_THREADS
_STEP_BYTES = 32  # of each row, for one instruction
_GROUP_WARPS, _WARP_BANDS = 4, 2  # a `wgmma` gives each of four warps two bands of 8 rows
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}  # by the bytes of a row


@operation
def mma_tiles(a: Any, b: Any, c: Any, checked: Any = True) -> FragmentValue:
    """`a @ b.T + c` for shared tiles, by a whole block. Its warps hold the rows of `c` in turn."""
    caller = _admit(a, b, c, checked)
    (warp_rows, _), (rows, depth) = c.type.shape, a.type.shape
    threads = rows // warp_rows * WARP_THREADS
    check_block(caller, threads)
    warp = member_index(threads) // WARP_THREADS
    if row := _group_instruction(a, b, c):
        first_row = (warp & -_GROUP_WARPS) * warp_rows
        # Given a value that it knows the warp to share, the assembler needs no moves.
        same = "{{ .reg .b32 all; activemask.b32 all; redux.sync.min.u32 {out}, {0}, all; }}"
        first_row = ptx(same, first_row.to(uint32), lanes=1, pure=True)
        return FragmentValue(c.type, _by_groups(row, a, first_row, b, c))
    step = _STEP_BYTES * 8 // caller.scalar.bits
    load_a, load_b = _loads(caller.scalar, (*c.type.shape, step))
    for k in range(0, depth, step):
        c = mma(load_a(a, (warp * warp_rows, k)), load_b(b, (0, k)), c)
    return c


def _admit(a: Any, b: Any, c: Any, checked: Any) -> Caller:
    are_tiles = all(isinstance(x, SharedTile) and len(x.type.shape) == 2 for x in (a, b))
    if not (are_tiles and isinstance(c, FragmentValue) and c.type.role == "acc") or c.type.wmma:
        raise UsageError(
            f"mma_tiles got {(a, b, c)}, but takes two 2-d shared tiles and an Mma's accumulator."
        )
    scalar = a.type.scalar
    caller = Caller("mma_tiles", scalar, "shared", writes=False, checked=checked)
    if type(checked) is not bool:
        raise caller.refuse(f"checked is {checked!r}, but must be the constant True or False.")
    if b.type.scalar is not scalar:
        raise caller.refuse(f"the tiles hold {scalar} and {b.type.scalar}: give both one scalar.")
    for tile in (a, b):
        tile.admit_use(caller)
        if tile.type.width_bytes < CHUNK_BYTES:
            raise caller.refuse(
                f"{tile.type.layout} does not keep each row in aligned chunks of {CHUNK_BYTES} "
                "bytes: use ms.swizzled."
            )
    if not any(row.operand is scalar and c.type.scalar in row.accumulators for row in MMA):
        raise caller.refuse(f"ms.Mma has no product of {scalar} that sums in {c.type.scalar}.")
    (rows, depth), (warp_rows, columns) = a.type.shape, c.type.shape
    warps, spare_rows = divmod(rows, warp_rows)
    if (
        b.type.shape != (columns, depth)
        or spare_rows
        or warps > _MAX_WARPS
        or depth * scalar.bits % (_STEP_BYTES * 8)
    ):
        raise caller.refuse(
            f"the tiles are {a.type.shape} and {b.type.shape}, but with an accumulator of "
            f"{c.type.shape} must be ({warp_rows} * warps, k) and ({columns}, k), where k is a "
            f"multiple of {_STEP_BYTES} bytes and a block has up to {_MAX_WARPS} warps."
        )
    return caller


@cache
def _loads(scalar: Scalar, shape: tuple[int, int, int]) -> tuple[Load, Load]:
    """The tiles' shapes leave nothing to check."""
    tile = Mma(scalar, shape)
    load_a, load_b = (Load(scalar, None, "shared", f, checked=False) for f in (tile.a(), tile.b()))
    return load_a, load_b


def _group_instruction(a: SharedTile, b: SharedTile, c: FragmentValue) -> Instruction | None:
    (warp_rows, columns), rows = c.type.shape, a.type.shape[0]
    suits = (
        rows % (_GROUP_WARPS * warp_rows) == 0
        and columns <= WGMMA_COLUMNS
        and all(tile.type.swizzle_bytes in _SWIZZLE_MODES for tile in (a, b))
    )
    fitting = (
        row
        for row in WGMMA
        if suits and row.operand is a.type.scalar and columns % row.shape[1] == 0
    )
    return next((row for row in fitting if on_gpu(row.needs)), None)


def _descriptor(tile: SharedTile, first_row: Any, band_rows: int) -> Value:
    """Where bands of 8 rows lie that start `band_rows` apart. Two words, in units of 16 bytes."""
    row_bytes = tile.type.swizzle_bytes or 0
    start = (tile.payload + first_row * row_bytes).operand("shared")
    high = _SWIZZLE_MODES[row_bytes] << 30 | band_rows * row_bytes >> 4
    return concat([start >> 4 & 0x3FFF | 1 << 16, as_value(high, uint32)])


def _moved(register: str, operand: int, nbytes: int) -> str:
    """PTX that makes the descriptor of an operand's two words, some bytes on."""
    low, high = f"{{{operand}}}", f"{{{operand + 1}}}"
    return f"add.u32 low, {low}, {nbytes >> 4}; mov.b64 {register}, {{{{low, {high}}}}};"


def _by_groups(
    row: Instruction, a: SharedTile, first_row: Any, b: SharedTile, c: FragmentValue
) -> Value:
    """Each instruction takes every `slabs`th band, so that a warp's rows come out consecutive.

    It is one statement, so that nothing touches the sums' registers while they are in flight.
    """
    (warp_rows, columns), row_bytes = c.type.shape, a.type.swizzle_bytes or 0
    slabs = warp_rows // (_WARP_BANDS * CELL_MAJOR)
    sums = c.payload.view(register_type(c.type.scalar, "acc"))
    band = sums.lanes // (slabs * _WARP_BANDS)
    cell = band * CELL_MAJOR // columns
    types = ".".join(MATRIX_TYPES[x] for x in (c.type.scalar, row.operand, row.operand))
    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k{row.shape[2]}.{types}"
    options = ", 1, 1, 0, 0" * row.operand.is_float  # neither negated nor transposed
    lines = [".reg .b64 left, right; .reg .b32 low;", "fence.proxy.async.shared::cta;"]
    lines += [f"mov.b32 ${k}, {{{k + 4}}};" for k in range(sums.lanes)]
    lines += ["wgmma.fence.sync.aligned;"]
    for step_bytes in range(0, row_bytes, _STEP_BYTES):
        for slab in range(slabs):
            registers = ", ".join(
                f"${own * band + start + k}"
                for start in range(0, band, cell)
                for own in (slab, slabs + slab)
                for k in range(cell)
            )
            lines += [
                _moved("left", 0, slab * CELL_MAJOR * row_bytes + step_bytes),
                _moved("right", 2, step_bytes),
                f"{name} {{{{{registers}}}}}, left, right, 1{options};",
            ]
    lines += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]
    words = concat([_descriptor(a, first_row, slabs * CELL_MAJOR), _descriptor(b, 0, CELL_MAJOR)])
    text = "{{\n" + "\n".join(lines) + "\n}}"
    operands = (value[k] for value in (words, sums) for k in range(value.lanes))
    return ptx(text, *operands, result=sums.scalar, lanes=sums.lanes).view(uint32)
