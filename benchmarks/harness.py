"""What every benchmark shares: its result, and the clocks."""

from __future__ import annotations

import statistics
import timeit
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


def cpu_seconds(*works: Callable[[], object], rounds: int = 21) -> list[float]:
    """The best time of each. They take turns, so that a slow spell of the machine's hits all."""
    times = [
        [timeit.timeit(work, "gc.enable()", number=1) for work in works] for _ in range(rounds)
    ]
    return [min(column) for column in zip(*times, strict=True)]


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
