"""Draws requests as threads over sectors and banks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..terminal import excerpt
from ..vector.emit.threads import WARP_THREADS
from . import hardware
from .hardware import BANK_BYTES, BANKS, SECTOR_BYTES
from .records import Line, Request

MAX_PANELS = 24
PANEL_COLUMNS = 2
PANEL_INCHES = 6.0, 3.4
USED, CONFLICTING, WASTED = "#2166ac", "#d6301f", "#fdd9a8"
LEGEND = {
    USED: "bytes that a lane moves",
    WASTED: "bytes in a touched sector that no lane moves",
    CONFLICTING: "a word that has to take turns for its bank",
}
_MAX_TICKS = 16


def draw(title: str, lines: Sequence[Line]) -> Figure:
    if not 1 <= len(lines) <= MAX_PANELS:
        raise ValueError(
            f"The trace has {len(lines)} rows, but a picture holds 1 to {MAX_PANELS}: "
            "draw trace.select(...)."
        )
    columns = min(len(lines), PANEL_COLUMNS)
    rows = -(-len(lines) // columns)
    size_inches = PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows + 0.9
    figure = Figure(size_inches, layout="constrained")
    figure.suptitle(f"{title}\nthe worst request of each line", parse_math=False)
    for number, line in enumerate(lines, 1):
        _draw_panel(figure.add_subplot(rows, columns, number), line)
    patches = [Patch(color=colour, label=label) for colour, label in LEGEND.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=2 * columns - 1, frameon=False)
    return figure


def _draw_panel(axes: Any, line: Line) -> None:
    request = line.worst_request
    if line.space == "global":
        _draw_sectors(axes, request)
        cost = f"{request.sectors} sectors, ideal {request.ideal_sectors}"
    else:
        _draw_banks(axes, request)
        ways = request.conflict_ways
        cost = f"{ways}-way conflict" if ways > 1 else "no conflict"
    what = f"{line.nbytes}-byte {line.op} of {line.array}" + " (edge)" * line.edge
    heading = f"line {line.line}, {what}: {cost}\n{excerpt(line.source)}"
    axes.set_title(heading, loc="left", fontsize=10, parse_math=False)
    axes.set(ylim=(WARP_THREADS, 0), ylabel=f"lane of warp {request.warp}, block {request.block}")
    lanes = range(0, WARP_THREADS, 4)
    axes.set_yticks([lane + 0.5 for lane in lanes], lanes)


def _columns(axes: Any, labels: Sequence[int], name: str, rule_colour: str) -> None:
    """One column, of width 1, for each label."""
    ticks = range(0, len(labels), -(-len(labels) // _MAX_TICKS))
    axes.set_xticks([k + 0.5 for k in ticks], [labels[k] for k in ticks], fontsize=8)
    axes.vlines(range(len(labels)), 0, WARP_THREADS, color=rule_colour, linewidth=0.6)
    axes.set(xlim=(0, len(labels)), xlabel=name)


def _draw_sectors(axes: Any, request: Request) -> None:
    touched = sorted(hardware.sector_touches(request.addresses, request.nbytes, request.op))

    def span(address: int, nbytes: int) -> tuple[float, float]:
        sector, within = divmod(address, SECTOR_BYTES)
        return touched.index(sector) + within / SECTOR_BYTES, nbytes / SECTOR_BYTES

    axes.set_facecolor(WASTED)
    spans = {lane: span(start, request.nbytes) for lane, start in request.addresses.items()}
    axes.broken_barh(list(spans.values()), (0, WARP_THREADS), color="white", linewidth=0)
    for lane, extent in spans.items():
        axes.broken_barh([extent], (lane, 1), color=USED, linewidth=0)
    _columns(axes, touched, f"{SECTOR_BYTES}-byte sector (those touched)", "0.3")


def _draw_banks(axes: Any, request: Request) -> None:
    for phase in hardware.phases(request.addresses, request.nbytes, request.op):
        turns = hardware.bank_turns(phase, request.nbytes, request.op)
        for lane, start in phase.items():
            banks = [word % BANKS for word in hardware.units(start, request.nbytes, BANK_BYTES)]
            colours = [CONFLICTING if turns[bank] > 1 else USED for bank in banks]
            axes.broken_barh([(bank, 1) for bank in banks], (lane, 1), color=colours, linewidth=0)
    lanes = hardware.phase_lanes(request.addresses, request.nbytes, request.op)
    axes.hlines(range(lanes, WARP_THREADS, lanes), 0, BANKS, color="0.2", linewidth=0.8)
    _columns(axes, range(BANKS), "bank", "0.8")
