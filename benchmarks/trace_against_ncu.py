"""Compares `ms.trace` with Nsight Compute's counters. It needs a GPU, and `ncu` on the PATH.

python benchmarks/trace_against_ncu.py [--seed N] [--skip N] [--save counters.json]
"""

import argparse
import csv
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from numba import cuda, float32

import memspace as ms
from memspace.tracing import on_device

# By our name for it: Nsight Compute's counter, and the accesses and the total that predict it.
COUNTERS = {
    f"{op} {total}": (f"{metric}_op_{suffix}.sum", space, op, total)
    for op, suffix in (("load", "ld"), ("store", "st"))
    for metric, space, total in (
        ("l1tex__t_requests_pipe_lsu_mem_global", "global", "requests"),
        ("l1tex__t_sectors_pipe_lsu_mem_global", "global", "sectors"),
        ("l1tex__data_pipe_lsu_wavefronts_mem_shared", "shared", "wavefronts"),
        ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared", "shared", "bank_conflicts"),
    )
} | {
    f"atomic {total}": (f"{metric}.sum", space, "atomic", total)
    for metric, space, total in (
        ("l1tex__t_requests_pipe_lsu_mem_global_op_red", "global", "requests"),
        ("l1tex__t_sectors_pipe_lsu_mem_global_op_red", "global", "sectors"),
        ("l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom", "shared", "wavefronts"),
        ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_atom", "shared", "bank_conflicts"),
    )
}
SLOTS = 1024  # that a table's lanes choose from
LANES = np.arange(32)


@cuda.jit
def strided(x, y, stride):
    i = cuda.grid(1)
    y[i] = x[i * stride]


@cuda.jit
def transposed(x, y):
    column, row = cuda.grid(2)
    y[column, row] = x[row, column]


@cuda.jit
def divergent(x, y, turns):
    i = cuda.grid(1)
    for turn in range(turns):
        if (i + turn) % 3 == 0:
            y[turn, i] = x[turn, i]


def through_tile(pitch):
    @cuda.jit
    def kernel(x, y):
        tile = cuda.shared.array((32, pitch), float32)
        column, row = cuda.threadIdx.x, cuda.threadIdx.y
        tile[row, column] = x[row, column]
        cuda.syncthreads()
        y[row, column] = tile[column, row]

    return kernel


load4, store4, add4 = (policy(ms.float32, 4) for policy in (ms.Load, ms.Store, ms.AtomicAdd))


def through_wide_tile(pitch):
    @cuda.jit
    def kernel(x, y):
        tile = ms.shared_array((32, pitch), ms.float32)
        lane, warp = cuda.threadIdx.x, cuda.threadIdx.y
        own = (warp * 4 + lane // 8, lane % 8 * 4)
        store4(tile, own, load4(x, own))
        cuda.syncthreads()
        store4(y, own, load4(tile, (lane, warp * 4)))

    return kernel


@cuda.jit
def masked(x, y):
    i = cuda.grid(1) * 4
    store4.masked(y, i, load4.masked(x, i))


@cuda.jit
def accumulate(x, y):
    i = cuda.grid(1) * 4
    add4(y, i * 2, load4(x, i))


@cuda.jit
def histogram(slots, counts):
    bins = cuda.shared.array(SLOTS, np.int32)
    lane = cuda.threadIdx.x
    bins[lane] = 0
    cuda.syncthreads()
    cuda.atomic.add(bins, slots[lane], lane)
    cuda.syncthreads()
    cuda.atomic.add(counts, slots[lane], bins[lane])


@cuda.jit
def scatter_add(slots, x, y):
    lane = cuda.threadIdx.x
    add4(y, slots[lane] * 4, load4(x, lane * 4))


@cache
def by_table(nbytes):
    """Each lane loads and stores its slot in both spaces, or idles if that is negative."""
    load, store = ms.Load(ms.uint8, nbytes), ms.Store(ms.uint8, nbytes)
    tile_bytes = SLOTS * nbytes

    @cuda.jit
    def kernel(slots, x, y):
        tile = ms.shared_array(tile_bytes, ms.uint8)
        i = slots[cuda.threadIdx.x] * nbytes
        if i >= 0:
            store(tile, i, load(x, i))
        cuda.syncthreads()
        if i >= 0:
            store(y, i, load(tile, i))

    return kernel


def table_launch(verb, nbytes, slots):
    slots, (x, y) = np.array(slots, np.int32), np.zeros((2, SLOTS * nbytes), np.uint8)
    if verb == "move":
        return by_table(nbytes), 1, 32, slots, x, y
    if nbytes == 4:
        return histogram, 1, 32, slots, y.view(np.int32)
    return scatter_add, 1, 32, slots, x.view(np.float32), y.view(np.float32)


def random_slots(generator):
    """Few or many distinct slots, shared by lanes that differ in some bits, with idle lanes."""
    slots = generator.integers(generator.choice([4, 24, 64, SLOTS]), size=32)
    slots = slots[LANES & ~generator.choice([0, 0, 1, 1, 2, 2, 3, 4, 8, 16])]
    is_idle = generator.random(32) < generator.choice([0, 0, 0.3, 0.8])
    is_idle[generator.integers(32)] = False
    return np.where(is_idle, -1, slots)


def named_launches():
    """By name: a kernel, its grid and block, and its arguments. A pair is an array and a slice."""

    def pair(*shape, dtype=np.float32):
        return np.ones(shape, dtype), np.zeros(shape, dtype)

    x, y = pair(1024)
    return {
        "contiguous, 4 B": (strided, 2, 64, *pair(128), 1),
        "stride 2, 4 B": (strided, 2, 64, *pair(256), 2),
        "stride 32, 4 B": (strided, 2, 64, *pair(4096), 32),
        "broadcast, 4 B": (strided, 2, 64, *pair(128), 0),
        "offset view, 4 B": (strided, 2, 64, (x, slice(1, None)), y, 1),
        "stride 3, 8 B": (strided, 2, 64, *pair(384, dtype=np.float64), 3),
        "transposed, 4 B": (transposed, (2, 2), (16, 8), *pair(32, 32)),
        "divergent loop, 4 B": (divergent, 1, 48, *pair(7, 48), 7),
        "transposed tile, 4 B": (through_tile(32), 1, (32, 32), *pair(32, 32)),
        "padded tile, 4 B": (through_tile(33), 1, (32, 32), *pair(32, 32)),
        "transposed tile, 16 B": (through_wide_tile(32), 1, (32, 8), *pair(32, 32)),
        "padded tile, 16 B": (through_wide_tile(36), 1, (32, 8), *pair(32, 32)),
        "masked tail, 16 B": (masked, 1, 64, *pair(203)),
        "masked offset view, 16 B": (masked, 1, 64, (x, slice(1, 257)), (y, slice(3, 259))),
        "atomic stride 2, 16 B": (accumulate, 1, 64, *pair(512)),
        "atomic histogram, 4 B": (histogram, 1, 32, LANES % 8 * 16, np.zeros(SLOTS, np.int32)),
    } | {
        f"{name} in both spaces, {nbytes} B": table_launch("move", nbytes, slots)
        for name, slots in (("stride 2", LANES * 2), ("broadcast", LANES * 0))
        for nbytes in (8, 16)
    }


def tables(seed):
    """Verbs, widths and slots that probe how the hardware splits a request."""
    shapes = [LANES, LANES * 3, LANES * 16, LANES // 2, LANES // 4, LANES // 8, LANES // 16]
    shapes += [LANES % n for n in (2, 4, 8, 16)] + [LANES // 2 * 2, LANES % 2 * 32]
    shapes += [LANES // 4 * 2 + LANES % 2, LANES // 8 * 32, LANES // 16 * 32]
    shapes += [np.where(LANES < 16, LANES // 2, LANES), np.where(LANES == 31, 40, LANES // 2)]
    shapes += [np.where(LANES < 16, LANES // 2, LANES // 4 * 2 + LANES % 2)]
    shapes += [np.where(n > LANES, LANES, -1) for n in (1, 8, 16, 24)]
    shapes += [np.where(n > LANES, LANES * 32, -1) for n in (2, 3, 8, 16)]
    shapes += [np.where(LANES % n == 0, LANES // n, -1) for n in (2, 4, 8, 16)]
    shapes += [np.where(LANES % 16 < 8, LANES, -1), np.where(LANES >= 24, LANES, -1)]
    generator = np.random.default_rng(seed)
    fixed = [(nbytes, slots) for nbytes in (8, 16) for slots in shapes]
    counts = {1: 8, 2: 8, 4: 14, 8: 45, 16: 45}
    drawn = [(n, random_slots(generator)) for n, count in counts.items() for _ in range(count)]
    moves = [("move", nbytes, slots.tolist()) for nbytes, slots in fixed + drawn]
    targets = [LANES, LANES * 0, LANES // 2, LANES % 16, LANES * 32, LANES % 31 * 8]
    targets += [random_slots(generator) % SLOTS for _ in range(8)]
    return moves + [("add", nbytes, slots.tolist()) for nbytes in (4, 16) for slots in targets]


def all_launches(seed):
    return [*named_launches().values(), *(table_launch(*table) for table in tables(seed))]


def placed(arguments, to_device):
    return [to_device(a[0])[a[1]] if isinstance(a, tuple) else a for a in arguments]


def predict(kernel, grid, block, *arguments):
    """The counters that are not zero, by the trace."""
    trace = ms.trace(kernel, grid, block, *placed(arguments, on_device))
    totals = {
        name: getattr(trace.select(space=space, op=op), total)
        for name, (_, space, op, total) in COUNTERS.items()
    }
    return {name: len(n) if isinstance(n, tuple) else n for name, n in totals.items() if n}


def measure(arguments):
    """The card's name, and each launch's counters that are not zero."""
    names = {row[0]: name for name, row in COUNTERS.items()}
    command = ["ncu", "--clock-control", "none", "--cache-control", "none", "--csv"]
    command += ["--metrics", ",".join([*names, "device__attribute_display_name"])]
    command += [sys.executable, "-W", "ignore", __file__, "--launch", *arguments]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        sys.exit(f"ncu failed:\n{run.stdout}")
    card, launches = None, {}
    for row in csv.DictReader(line for line in run.stdout.splitlines() if line.startswith('"')):
        counters, value = launches.setdefault(row["ID"], {}), row["Metric Value"]
        if row["Metric Name"] not in names:
            card = value
        elif count := int(float(value.replace(",", ""))):
            counters[names[row["Metric Name"]]] = count
    return card, list(launches.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the random patterns")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many launches")
    parser.add_argument("--save", type=Path, help="write the measured counters to this file")
    parser.add_argument("--launch", action="store_true", help="only launch, as ncu's child")
    options = parser.parse_args()
    launches = all_launches(options.seed)[options.skip :]
    if options.launch:
        for kernel, grid, block, *arguments in launches:
            kernel[grid, block](*placed(arguments, cuda.to_device))
        cuda.synchronize()
        return 0

    card, measured = measure(sys.argv[1:])
    labels = [*named_launches(), *tables(options.seed)][options.skip :]
    rows = list(zip(labels, measured, strict=True))
    if options.save:
        lines = ",\n".join(map(json.dumps, rows))
        options.save.write_text(f'{{"card": {json.dumps(card)}, "launches": [\n{lines}\n]}}\n')
    agreed = 0
    for (label, counters), launch in zip(rows, launches, strict=True):
        predicted = predict(*launch)
        agreed += predicted == counters
        if predicted != counters:
            print(f"{label} DIFFERS\n  ncu:   {counters}\n  trace: {predicted}")
        elif isinstance(label, str):
            print(f"{label}: {counters}")
    print(f"{agreed} of {len(rows)} launches agree on every counter, on {card}.")
    return int(agreed != len(rows))


if __name__ == "__main__":
    sys.exit(main())
