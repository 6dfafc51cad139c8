"""Runs the benchmarks beside their peers, and writes a table and a chart.

python benchmarks/run.py [suite ...] [--compiler mlir] [--output FOLDER]
"""

from __future__ import annotations

import argparse
import importlib
import platform
import warnings
from pathlib import Path

from harness import Measurement

CPU_SUITES = ("cpu", "compile_time")
GPU_SUITES = ("streaming", "checks", "kernels", "tiles", "gemms", "sweep")
COMPILERS = {"numba-cuda": "numba.cuda", "mlir": "numba_cuda_mlir.cuda"}


def number(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def table_row(result: Measurement) -> str:
    peers = "; ".join(f"{peer} {number(rate)}" for peer, rate in result.peers.items())
    goals = "; ".join(
        f"{result.ratio(peer):.3f} x {peer} ({goal:.3g})" for peer, goal in result.goals.items()
    )
    verdict = " **short**" * (not result.meets_goals)
    return f"| {result.work} | {number(result.ours)} {result.unit} | {peers} | {goals}{verdict} |"


def draw(results: list[Measurement], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    bars = {
        f"{result.work} / {peer}": (result.ratio(peer), goal)
        for result in results
        for peer, goal in list(result.goals.items())[:1]
    }
    figure = Figure(figsize=(10, 1 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    ratios, goals = ([bar[k] for bar in bars.values()] for k in (0, 1))
    colours = ["#2a7f62" if ratio >= goal else "#c8553d" for ratio, goal in bars.values()]
    axes.barh(list(bars), ratios, color=colours)
    axes.scatter(goals, list(bars), marker="|", color="black", label="goal", zorder=3)
    axes.set(xscale="log", xlabel="memspace's rate over the peer's", title=title)
    axes.tick_params(axis="y", labelsize=7)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    suites = (*GPU_SUITES, *CPU_SUITES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(suites)}")
    parser.add_argument("--compiler", choices=COMPILERS, default="numba-cuda")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"there is no suite {unknown.pop()!r}")
    chosen = arguments.suites or suites
    warnings.filterwarnings("ignore", ".*Grid size")

    title, results = f"{platform.machine()} CPU", []
    if set(chosen) & set(GPU_SUITES):
        cuda = importlib.import_module(COMPILERS[arguments.compiler])
        title = f"{importlib.import_module('torch').cuda.get_device_name()}, {arguments.compiler}"
    header = f"{title}\n\n| Work | memspace | Peers | Ratio (goal) |\n|---|---|---|---|"
    print(header)
    for suite in chosen:
        measurements = importlib.import_module(suite).measurements
        for result in measurements(cuda) if suite in GPU_SUITES else measurements():
            results.append(result)
            print(table_row(result), flush=True)
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "results.md").write_text("\n".join([header, *map(table_row, results), ""]))
    draw(results, title, arguments.output / "results.png")


if __name__ == "__main__":
    main()
