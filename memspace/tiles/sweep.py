"""Timing configurations on the GPU: a user's kernel, or the copy behind the tuned defaults."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from ..vector.errors import PolicyError
from .block import BlockLoad, BlockStore
from .driver import call_driver
from .tuning_table import BLOCKED_ALGORITHMS, BlockConfig, TunedRow

_THREADS, _THREAD_BYTES = (128, 256), (16, 32, 64)


@dataclass(frozen=True)
class Timing:
    config: Any
    seconds: float


def _require_gpu() -> None:
    try:
        call_driver("cuInit", 0)
    except (ImportError, RuntimeError) as reason:  # no bindings; no driver, or no device
        raise RuntimeError(
            "sweep times launches on a CUDA GPU, but found none: run it on a machine with one. "
            "ms.inspect and ms.trace compare configurations without a GPU."
        ) from reason


def _median_seconds(launch: Callable[[], object], repeats: int) -> float:
    launch()  # compiles
    events = [call_driver("cuEventCreate", 0) for _ in range(repeats + 1)]
    for event in events:
        launch()
        call_driver("cuEventRecord", event, 0)
    call_driver("cuEventSynchronize", events[-1])
    milliseconds = [call_driver("cuEventElapsedTime", *pair) for pair in pairwise(events)]
    for event in events:
        call_driver("cuEventDestroy", event)
    return statistics.median(milliseconds) / 1e3


def sweep(
    make_launch: Callable[[Any], Callable[[], object]], configs: Iterable[Any], repeats: int = 7
) -> list[Timing]:
    """Time `make_launch(config)()` for each configuration, on the default stream: fastest first.

    One whose policies raise `PolicyError` is left out, unless all do.
    """
    from tqdm import tqdm

    _require_gpu()
    timings, refusal = [], PolicyError("sweep got no configurations.")
    for config in tqdm(list(configs), unit="config", leave=False, disable=None):
        try:
            launch = make_launch(config)
        except PolicyError as error:
            refusal = error
        else:
            timings.append(Timing(config, _median_seconds(launch, repeats)))
    if not timings:
        raise refusal
    return sorted(timings, key=lambda timing: timing.seconds)


def tune_copy(cuda: Any, scalar_bytes: int, array_bytes: int) -> TunedRow:
    """The block that is fastest over an aligned copy and one between odd offsets."""
    dtype, count = np.dtype(f"uint{8 * scalar_bytes}"), array_bytes // scalar_bytes
    source = cuda.to_device(
        np.frombuffer(np.random.default_rng(0).bytes(array_bytes), dtype).copy()
    )
    out = cuda.device_array(count, dtype)
    pairs = (source, out), (source[3:], out[1:-2])

    def make_launch(config: BlockConfig) -> Callable[[], object]:
        load, store = BlockLoad(dtype, *config), BlockStore(dtype, *config)

        def copy(source: Any, out: Any) -> None:
            first = cuda.blockIdx.x * load.tile_size
            store(out, first, load(source, first))

        kernel = cuda.jit(copy)[-(-count // load.tile_size), config.threads]
        return lambda: [kernel(*pair) for pair in pairs]

    configs = [
        BlockConfig(threads, nbytes // scalar_bytes, algorithm)
        for threads, nbytes, algorithm in product(_THREADS, _THREAD_BYTES, BLOCKED_ALGORITHMS)
        if algorithm != "direct"  # a default must keep the accesses wide
    ]
    best, device = sweep(make_launch, configs)[0], cuda.get_current_device()
    major, minor = device.compute_capability
    card = call_driver("cuDeviceGetName", 256, device.id).partition(b"\0")[0].decode()
    rate = round(4 * array_bytes / best.seconds / 1e9)
    return TunedRow(major * 10 + minor, scalar_bytes, best.config, card, rate)
