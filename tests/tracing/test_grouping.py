"""Which threads make one request, under loops, branches and calls."""

import numpy as np
import pytest
from numba import cuda

import memspace as ms
from memspace.tracing import on_device

ROW_BYTES = 32 * 4


def skipping(x):
    lane = cuda.threadIdx.x
    for turn in range(6):
        if (lane + turn) % 3:
            continue
        x[turn, lane] = 1


def on_one_line(x):
    lane = cuda.threadIdx.x
    for turn in range(6): _ = x[turn, lane] if (lane + turn) % 3 == 0 else 0  # noqa: E701 # fmt: skip


def in_a_comprehension(x):
    lane = cuda.threadIdx.x
    sum(x[turn, lane] for turn in range(6) if (lane + turn) % 3 == 0)


def while_with_continue(x):
    lane, turn = cuda.threadIdx.x, -1
    while turn < 5:
        turn += 1
        if (lane + turn) % 3:
            continue
        x[turn, lane] = 1


def endless_with_break(x):
    lane, turn = cuda.threadIdx.x, 0
    while True:
        if (lane + turn) % 3 == 0:
            x[turn, lane] = 1
        turn += 1
        if turn == 6:
            break


def after_an_uneven_inner_loop(x):
    lane = cuda.threadIdx.x
    for turn in range(6):
        for inner in range(lane % 5 + 1):
            if inner == 0 and (lane + turn) % 3 == 0:
                x[turn, lane] = 1
            if inner == 3:
                break


def nested(x):
    lane = cuda.threadIdx.x
    for outer in range(2):
        inner = 0
        while inner < 3:
            if (lane + inner) % 3 == 0:
                x[outer * 3 + inner, lane] = 1
            inner += 1


@cuda.jit(device=True)
def mark(x, turn):
    if (cuda.threadIdx.x + turn) % 3 == 0:
        x[turn, cuda.threadIdx.x] = 1


def through_a_device_function(x):
    for turn in range(0, 6, 2):
        mark(x, turn)
        mark(x, turn + 1)


store1 = ms.Store(ms.float32, 1)


def with_a_policy(x):
    lane = cuda.threadIdx.x
    for turn in range(6):
        index = turn, lane if lane % 2 else np.int64(lane)  # no GPU sees this difference
        store1.masked(x, index, store1.access_type(1), where=(lane + turn) % 3 == 0)


@pytest.mark.parametrize(
    "kernel",
    [
        skipping,
        on_one_line,
        in_a_comprehension,
        while_with_continue,
        endless_with_break,
        after_an_uneven_inner_loop,
        nested,
        through_a_device_function,
        with_a_policy,
    ],
)
def test_a_thread_that_skips_a_turn_stays_in_step(kernel):
    requests = ms.trace(kernel, 1, 32, np.zeros((6, 32), np.float32)).requests
    expected = [
        {lane: turn * ROW_BYTES + lane * 4 for lane in range(32) if (lane + turn) % 3 == 0}
        for turn in range(6)
    ]
    assert sorted((r.addresses for r in requests), key=lambda a: min(a.values())) == expected


def test_each_side_of_a_branch_is_a_request_and_the_warp_rejoins():
    def kernel(x, y):
        lane = cuda.threadIdx.x
        y[lane] = x[lane] if lane < 8 else x[lane + 8]

    loads, stores = ms.trace(kernel, 1, 32, np.ones(40), np.ones(32)).lines
    assert [len(request.addresses) for request in loads.requests] == [8, 24]
    assert [len(request.addresses) for request in stores.requests] == [32]


def test_warps_run_along_x_then_y_then_z_and_the_last_may_be_short():
    def kernel(x):
        t, b = cuda.threadIdx, cuda.blockIdx
        x[b.y, b.x, t.z, t.y, t.x] = 1

    x = np.zeros((3, 2, 2, 4, 5), np.float64)
    requests = ms.trace(kernel, (2, 3), (5, 4, 2), x).requests
    assert x.all()
    assert [(r.block, r.warp, r.addresses) for r in requests] == [
        (block, warp, {lane: (block * 40 + warp * 32 + lane) * 8 for lane in range(lanes)})
        for block in range(6)
        for warp, lanes in enumerate((32, 8))
    ]


def test_one_request_may_reach_two_arrays():
    def kernel(x, y):
        lane = cuda.threadIdx.x
        (x if lane % 2 else y)[lane] = 1

    (line,) = ms.trace(kernel, 1, 32, *np.zeros((2, 32), np.float32)).lines
    assert (line.array, len(line.requests), line.sectors) == ("x/y", 1, 8)


def test_a_policy_of_several_accesses_makes_a_request_of_each():
    load = ms.Load(ms.float32, 8)

    def kernel(x):
        load(x, cuda.threadIdx.x * 8)

    (line,) = ms.trace(kernel, 1, 32, np.zeros(256, np.float32)).lines
    assert (line.nbytes, line.calls, line.ideal_sectors) == (16, 32, 32)
    assert [(r.addresses[1], r.sectors) for r in line.requests] == [(32, 32), (48, 32)]


def test_the_edge_path_is_counted_in_calls():
    load = ms.Load(ms.float32, 4)

    def kernel(x):
        for row in range(3):
            load.masked(x, (row, cuda.threadIdx.x * 4))

    trace = ms.trace(kernel, 1, 8, on_device(np.zeros((3, 32), np.float32))[:, :31])
    assert [(x.edge, x.nbytes, len(x.requests), x.edge_calls, x.calls) for x in trace.lines] == [
        (False, 16, 3, 0, 24),
        (True, 4, 9, 3, 24),
    ]
