"""What every benchmark shares: its result, and the clocks."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

GIB = 1 << 30


@dataclass(frozen=True)
class Measurement:
    """Our rate beside the peers', all from one run. More is better."""

    work: str
    unit: str
    ours: float
    peers: dict[str, float]
    goals: dict[str, float] = field(default_factory=dict)  # the least ratio wanted, by peer

    def ratio(self, peer: str) -> float:
        return self.ours / self.peers[peer]

    @property
    def meets_goals(self) -> bool:
        return all(self.ratio(peer) >= goal for peer, goal in self.goals.items())


def cpu_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The best of a few runs, after one to warm up."""
    work()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def gpu_seconds(launch: Callable[[], object], repeats: int = 15) -> float:
    """The median time between events around a launch on the default stream."""
    import torch

    launch()
    torch.cuda.synchronize()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    torch.cuda._sleep(repeats * 400_000)  # the launches queue behind this, so Python is not timed
    for event in events[:-1]:
        event.record()
        launch()
    events[-1].record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in pairwise(events)) / 1e3


def gigabytes_per_second(nbytes: int, *launches: Callable[[], object]) -> float:
    """The rate of the fastest of the launches."""
    return nbytes / min(map(gpu_seconds, launches)) / 1e9
