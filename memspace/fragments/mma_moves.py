"""Moving `mma.sync` fragments on the GPU: by `ldmatrix` and `stmatrix`, or thread by thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from ..vector.emit import memory
from ..vector.emit.builder import on_gpu
from ..vector.emit.flow import loop
from ..vector.emit.memory import Pointer, Route
from ..vector.emit.ptx import pinned, ptx
from ..vector.emit.threads import lane_index
from ..vector.emit.values import Number, Value, as_value, clamp, concat, in_range, select
from ..vector.lanes import Lanes, gather
from ..vector.scalars import int64, uint32
from .instructions import STMATRIX_NEEDS
from .placement import Placement
from .values import CELL_MAJOR, FragmentType

# A scalar or a byte, and how many of its lanes lie inside the array.
EdgeRun = tuple[Pointer, Number]


def has_matrix_moves(fragment: FragmentType, transposed: bool) -> bool:
    """`ldmatrix` gives each thread a word of each cell, and transposes only 16-bit scalars."""
    bits = fragment.scalar.bits
    return fragment.cell_lanes * bits == 32 and (bits == 16 or not transposed)


@dataclass(frozen=True)
class Mover:
    fragment: FragmentType
    placement: Placement
    space: str

    @property
    def transposed(self) -> bool:
        return self.placement.footprint.transposed

    def _stored(self, major: Number, minor: Number) -> tuple[Number, Number]:
        return self.placement.footprint.stored(major, minor)

    def _cell_groups(self) -> Iterator[tuple[str, Value, list[int]]]:
        """Up to 2 x 2 cells at a time: the instruction's ending, this thread's row, the cells."""
        fragment, lane = self.fragment, lane_index().to(int64)
        cell_minor, numbers = 4 * fragment.cell_lanes, {c: k for k, c in enumerate(fragment.cells)}
        steps = [(CELL_MAJOR, 0)] * (fragment.major % (2 * CELL_MAJOR) == 0)
        steps += [(0, cell_minor)] * (fragment.minor % (2 * cell_minor) == 0)
        offsets, major, minor = [(0, 0)], 0, 0
        # In the order in which `mma.sync` wants its registers, so that none has to be moved.
        for bit, (down, across) in enumerate(steps[::-1] if fragment.role == "b" else steps, 3):
            offsets += [(i + down, j + across) for i, j in offsets]
            major, minor = major + (lane >> bit & 1) * down, minor + (lane >> bit & 1) * across
        row, column = self._stored(major, minor)
        ending = f".sync.aligned.m8n8.x{len(offsets)}{'.trans' * self.transposed}.shared.b16"
        for i, j in fragment.cells:
            if i % (offsets[-1][0] + CELL_MAJOR) == 0 and j % (offsets[-1][1] + cell_minor) == 0:
                pointer = self.placement.pointer(row + (lane & 7), column, self._stored(i, j))
                yield ending, pointer.operand("shared"), [numbers[i + x, j + y] for x, y in offsets]

    def _uses_matrix_moves(self) -> bool:
        return self.space == "shared" and has_matrix_moves(self.fragment, self.transposed)

    def _runs(self, run_lanes: int) -> Iterator[tuple[tuple[Number, Number], tuple[int, int]]]:
        """This thread's place, and the step from it to each of its runs, as memory has them."""
        place = self._stored(*self.fragment.place_in_cell())
        for i, j in self.fragment.cells:
            for k in range(0, self.fragment.cell_lanes, run_lanes):
                yield place, self._stored(i, j + k)

    def _whole_runs(self) -> tuple[int, list[Pointer]]:
        lanes = 1 if self.transposed else self.fragment.cell_lanes
        return lanes, [self.placement.pointer(*place, step) for place, step in self._runs(lanes)]

    def _for_edge_bands(
        self, contents: Lanes, end: Number | None, move: Callable[[Lanes, list[EdgeRun]], Lanes]
    ) -> Value:
        """`band = move(band, runs)` for each 8 rows of the fragment, in a loop to keep code short.

        The lanes rotate through the loop's state, since indexing them would spill.
        """
        fragment, bands = self.fragment, self.fragment.major // CELL_MAJOR
        lanes, band_lanes = max(8 // fragment.scalar.bits, 1), contents.count // bands
        (rows, columns), origin = self.placement.extents(end), self.placement.origin

        def step(band: Value, words: Value) -> Value:
            runs, down = [], self._stored(band.to(int64) * CELL_MAJOR, 0)
            corner = tuple(map(pinned, origin))  # or each run's place is kept through the loop
            for place, across in islice(self._runs(lanes), band_lanes // lanes):
                row, column = (corner[k] + place[k] + down[k] + across[k] for k in (0, 1))
                inside = in_range(row, rows) & in_range(column, columns)
                count = (
                    inside if lanes == 1 else inside.to(int64) * clamp(columns - column, 0, lanes)
                )
                runs.append((self.placement.scalar_pointer(row, column), count))
            held = contents.with_words(words)
            moved = move(gather([held], range(band_lanes)), runs)
            return gather([held, moved], range(band_lanes, band_lanes + held.count)).words

        return loop(0, bands, step, contents.words)

    def load(self) -> Value:
        scalar = self.fragment.scalar
        if self._uses_matrix_moves():
            words: dict[int, Value] = {}
            for ending, address, cells in self._cell_groups():
                loaded = ptx(
                    f"ldmatrix{ending} {{{{{{out}}}}}}, [{{0}}];", address, lanes=len(cells)
                )
                words |= {cell: loaded[k] for k, cell in enumerate(cells)}
            return concat([words[cell] for cell in sorted(words)])
        lanes, pointers = self._whole_runs()
        runs = [memory.load(p, lanes * scalar.bits // 8, Route(self.space)) for p in pointers]
        return gather([Lanes(scalar, lanes, words) for words in runs]).words

    def store(self, contents: Lanes) -> None:
        if self._uses_matrix_moves() and on_gpu(STMATRIX_NEEDS):
            for ending, address, cells in self._cell_groups():
                ptx(
                    f"stmatrix{ending} [{{0}}], {{{{{{1}}}}}};", address, contents.words.take(cells)
                )
            return
        lanes, pointers = self._whole_runs()
        for k, pointer in enumerate(pointers):
            run = gather([contents], range(k * lanes, (k + 1) * lanes))
            memory.store(pointer, run.words, lanes * run.scalar.bits // 8, Route(self.space))

    def load_edge(self, fill: Lanes, end: Number | None) -> Value:
        scalar, route = self.fragment.scalar, Route(self.space, edge=True)

        def move(band: Lanes, runs: list[EdgeRun]) -> Lanes:
            filled, units = band.words[0], []
            for pointer, count in runs:
                words = memory.load(pointer, scalar.unit_bytes, route, count != 0)
                if scalar.bits < 8:
                    mask = (1 << as_value(count * scalar.bits, uint32)) - 1
                    words = words & mask | filled & ~mask
                else:
                    words = select(count, words, fill.words)
                units.append(Lanes(scalar.code, 1, words).codes)
            return band.with_words(Lanes.of(concat(units)).words)

        return self._for_edge_bands(fill.broadcast(self.fragment.thread_lanes), end, move)

    def store_edge(self, contents: Lanes, end: Number | None) -> None:
        route, nbytes = Route(self.space, edge=True), contents.scalar.bits // 8

        def move(band: Lanes, runs: list[EdgeRun]) -> Lanes:
            for k, (pointer, inside) in enumerate(runs):
                memory.store(pointer, band.get(k).words, nbytes, route, inside)
            return band

        self._for_edge_bands(contents, end, move)
