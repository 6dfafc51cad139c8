"""What `trace` returns: totals, filters and assertions."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from . import text
from .records import OPS, SPACES, Line, Location, Race, Request, Totals

__tracebackhide__ = True  # pytest shows the user's line, not ours


@dataclass(frozen=True, repr=False)
class Trace(Totals):
    """One launch's accesses, by source line. Each assertion returns the trace."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    lines: tuple[Line, ...]
    races: tuple[Race, ...]
    left_out: tuple[Location, ...]  # the lines that moved matrix fragments

    @property
    def requests(self) -> tuple[Request, ...]:  # type: ignore[override]
        return tuple(request for line in self.lines for request in line.requests)

    @property
    def edge_calls(self) -> int:
        """The times that a thread's masked call took an edge path."""
        return sum(line.edge_calls for line in self.lines)

    def select(
        self,
        *,
        op: str | None = None,
        space: Any = None,
        array: str | None = None,
        line: int | None = None,
        edge: bool | None = None,
    ) -> Trace:
        """The part of the trace that matches every filter given."""
        space = getattr(space, "value", space)
        for name, value, choices in ("op", op, OPS), ("space", space, SPACES):
            if value is not None and value not in choices:
                raise ValueError(f"{name}={value!r} is none of {', '.join(choices)}.")
        lines = tuple(
            each
            for each in self.lines
            if op in (None, each.op)
            and space in (None, each.space)
            and array in (None, each.array, *each.array.split("/"))
            and line in (None, each.line)
            and edge in (None, each.edge)
        )
        writes = {(each.file, each.line, each.array) for each in lines if each.op != "load"}
        races = tuple(
            race
            for race in self.races
            if any(
                (writer.file, writer.line) == (file, number) and f"/{race.array}/" in f"/{arrays}/"
                for writer in race.writers
                for file, number, arrays in writes
            )
        )
        return replace(self, lines=lines, races=races)

    def assert_coalesced(self, max_ratio: float = 1.0) -> Trace:
        """No line touches more than `max_ratio` times its ideal sectors."""
        _require_at_least("max_ratio", max_ratio, 1)
        lines = self._some("global access", self.select(space="global").lines)
        if wrong := [line for line in lines if line.sectors > max_ratio * line.ideal_sectors]:
            wanted = "the ideal sectors" if max_ratio == 1 else f"{max_ratio} x the ideal sectors"
            self._fail(f"expected at most {wanted}, but these touch more:", text.table(wrong))
        return self

    def assert_no_bank_conflicts(self, max_ways: int = 1) -> Trace:
        """No request has a conflict of more than `max_ways` ways."""
        _require_at_least("max_ways", max_ways, 1)
        lines = self._some("shared access", self.select(space="shared").lines)
        if wrong := [line for line in lines if line.conflict_ways > max_ways]:
            wanted = "no bank conflict" + f" over {max_ways}-way" * (max_ways > 1)
            self._fail(f"expected {wanted}, but these have one:", text.table(wrong))
        return self

    def assert_no_edge_path(self, max_calls: int = 0) -> Trace:
        """At most `max_calls` masked calls, of all threads together, took an edge path."""
        _require_at_least("max_calls", max_calls, 0)
        self._some("access", self.lines)
        if self.edge_calls > max_calls:
            problem = f"expected at most {max_calls} calls on an edge path, but {self.edge_calls}"
            self._fail(f"{problem} took one:", text.table(self.select(edge=True).lines))
        return self

    def assert_no_races(self) -> Trace:
        """No two threads write one byte without a barrier between, unless both atomically."""
        writes = self._some("write", tuple(line for line in self.lines if line.op != "load"))
        if self.races:
            places = {(each.file, each.line) for race in self.races for each in race.writers}
            wrong = [line for line in writes if (line.file, line.line) in places]
            self._fail(
                "expected one writer for each byte. Give each thread whole bytes, use an atomic, "
                "or add a barrier.",
                text.race_list(self.races),
                text.table(wrong),
            )
        return self

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw each line's worst request, and save it to `path`. Gives matplotlib's `Figure`."""
        try:
            from .picture import draw
        except ModuleNotFoundError as error:
            raise ImportError("Drawing needs matplotlib: pip install matplotlib.") from error
        figure = draw(self._title(), self.lines)
        if path is not None:
            figure.savefig(path)
        return figure

    def _some(self, what: str, lines: tuple[Line, ...]) -> tuple[Line, ...]:
        if not lines:
            self._fail(f"there is no {what} to check.", *self._sections())
        return lines

    def _fail(self, problem: str, *details: str) -> NoReturn:
        raise AssertionError("\n".join([f"{self.name}: {problem}", *details]))

    def _title(self) -> str:
        grid, block = (
            " x ".join(map(str, extents)).removesuffix(" x 1").removesuffix(" x 1")
            for extents in (self.grid, self.block)
        )
        return f"{self.name}: grid {grid}, block {block}"

    def _sections(self) -> list[str]:
        table = text.table(self.lines) if self.lines else "No accesses."
        parts = table, text.race_list(self.races), text.left_out_note(self.left_out)
        return [part for part in parts if part]

    def __repr__(self) -> str:
        return "\n\n".join([self._title(), *self._sections()])


def _require_at_least(name: str, value: float, lowest: int) -> None:
    if not value >= lowest:
        raise ValueError(f"{name}={value!r}, but must be at least {lowest}.")
