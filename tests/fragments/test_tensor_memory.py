"""Tensor memory: its values in the simulator, and its code for Blackwell."""

from itertools import pairwise

import numpy as np
import pytest
from numba import cuda
from targets import Njit, Python

import memspace as ms
from memspace.fragments.instructions import TENSOR_NEEDS, TENSOR_SHAPES, TENSOR_SHIFT_NEEDS

# The (lane, column) of thread t's register r, as in the PTX ISA's figures and CuTe's copy traits.
LAYOUTS = {
    "32x32b": lambda t, r: (t + 0 * r, r + 0 * t),
    "16x64b": lambda t, r: (t // 4 + 8 * (t % 2) + 0 * r, t // 2 % 2 + 2 * r),
    "16x128b": lambda t, r: (t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2)),
    "16x256b": lambda t, r: (t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4)),
}


def policies(shape, columns, scalar=ms.int32, wait=True):
    load = ms.Load(scalar, space="tensor", fragment=ms.TensorFragment(shape, columns))
    return load, ms.Store(scalar, space="tensor", fragment=ms.TensorFragment(shape, columns, wait))


memory = ms.TensorMemory(32)
load_rows, store_rows = policies("32x32b", 32)
load_eight, start_eight = policies("32x32b", 8, wait=False)
read_row, write_row = ms.Load(ms.int32, 32, max_bytes=4), ms.Store(ms.int32, 32, max_bytes=4)


@pytest.mark.parametrize("shape", TENSOR_SHAPES)
def test_each_shape_loads_and_stores_its_cells(simulator, shape):
    fragment = ms.TensorFragment(shape, 16)
    load, store = policies(shape, 16)
    registers, skipped = load.access_type.lanes, 32 - fragment.lanes

    def kernel(cells, loaded, places):
        thread, tensor = cuda.threadIdx.x, memory.allocate()
        lane = tensor.first_lane()
        store_rows(tensor, (lane, 0), read_row(cells, (thread, 0)))
        vector = load(tensor, (lane + skipped, 3))
        for k in range(registers):
            loaded[thread, k], places[thread, k] = vector[k], fragment.place(k)
        store(tensor, (lane, 16), -vector)
        write_row(cells, (thread, 0), load_rows(tensor, (lane, 0)))
        tensor.free()

    before = np.arange(1, 64 * 32 + 1, dtype=np.int32).reshape(64, 32)
    cells, loaded = before.copy(), np.zeros((64, registers), np.int32)
    places = np.zeros((64, registers, 2), np.int64)
    simulator.launch(kernel, 1, 64, cells, loaded, places)
    threads = np.arange(64)[:, None]
    lanes, columns = LAYOUTS[shape](threads % 32, np.arange(registers))
    assert (places == np.stack([lanes, columns], -1)).all()
    assert (loaded == before[threads // 32 * 32 + skipped + lanes, 3 + columns]).all()
    before[threads // 32 * 32 + lanes, 16 + columns] = -loaded
    assert (cells == before).all()


@pytest.mark.parametrize("cta_group", [1, 2])
def test_a_shift_is_seen_by_the_warps_that_share_the_lanes(simulator, cta_group):
    policy = ms.TensorMemory(64, cta_group)

    def kernel(cells, out):
        thread, tensor = cuda.threadIdx.x, policy.allocate()
        if thread < 128:
            store_rows(tensor, (tensor.first_lane(), 32), read_row(cells, (thread, 0)))
        tensor.shift_down(40)
        tensor.shift_down(44)
        if thread >= 32:
            write_row(out, (thread % 128, 0), load_rows(tensor, (tensor.first_lane(), 32)))
        tensor.free()

    cells = np.arange(128 * 32, dtype=np.int32).reshape(128, 32)
    out = np.zeros_like(cells)
    simulator.launch(kernel, 1, 160, cells, out)
    following = [lane + (lane % 32 < 31) for lane in range(128)]
    for first in (8, 12):
        cells[:, first : first + 8] = cells[following, first : first + 8]
    assert (out == cells).all()


def test_stores_may_be_waited_for_together(simulator):
    def kernel(out):
        tensor = memory.allocate()
        for column in (0, 8, 16):
            start_eight(tensor, (0, column), start_eight.access_type.fill(column))
        tensor.wait()
        write_row(out, (cuda.grid(1), 0), load_rows(tensor, (0, 0)))
        tensor.free()

    out = np.zeros((64, 32), np.int32)
    simulator.launch(kernel, 2, 32, out)
    assert (out == np.repeat([0, 8, 16, -1], 8)).all()  # unwritten cells have every bit set


def unwaited(tensor):
    start_eight(tensor, (tensor.first_lane(), 4), start_eight.access_type.fill(1))
    load_eight(tensor, (tensor.first_lane(), 8))


MISTAKES = {
    "8 columns from column 25 are out of bounds": lambda t: load_eight(t, (t.first_lane(), 25)),
    "from column -1 are out of bounds": lambda t: t.shift_down(-1),
    "lane 0 is out of bounds or misaligned": lambda t: load_eight(t, (0, 0)),
    "(16|48) is out of bounds or misaligned": lambda t: load_eight(t, (t.first_lane() + 16, 0)),
    "must give one column": lambda t: t.shift_down(t.first_lane() // 32),
    "call wait": unwaited,
    "a block allocates once": lambda t: memory.allocate(),
    "Load .* has been freed": lambda t: (t.free(), load_eight(t, (t.first_lane(), 0))),
    "free: the tensor memory has been freed": lambda t: t.free(),
    "8 is out of bounds: a thread holds 8": lambda t: load_eight.fragment.place(8),
    "no edges to mask": lambda t: load_eight.masked(t, (0, 0)),
    "must come from ms.TensorMemory": lambda t: load_eight(np.zeros((32, 8), np.int32), (0, 0)),
    r"tuple of \(lane, column\)": lambda t: load_eight(t, 0),
    "must be an array": lambda t: read_row(t, (0, 0)),
    "a store never converts": lambda t: store_rows(t, (0, 0), load_eight.access_type.fill(0)),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_mistakes(simulator, complaint):
    def kernel():
        tensor = memory.allocate()
        MISTAKES[complaint](tensor)
        tensor.free()

    with pytest.raises((IndexError, ValueError, ms.UsageError), match=complaint):
        simulator.launch(kernel, 1, 64)


def test_the_threads_of_a_warp_must_agree(simulator):
    def kernel():
        load_eight(memory.allocate(), (0, cuda.threadIdx.x % 2))

    with pytest.raises(ValueError, match="must all give the same"):
        simulator.launch(kernel, 1, 32)


def leak():
    memory.allocate()


@pytest.mark.parametrize("threads, complaint", [(32, r"call free\(\) first"), (48, "48 threads")])
def test_a_leak_and_a_partial_warp(simulator, threads, complaint):
    with pytest.raises(ValueError, match=complaint):
        simulator.launch(leak, 1, threads)


@pytest.mark.parametrize("target", [Python(), Njit()], ids=lambda target: target.name)
def test_it_needs_a_block(target):
    with pytest.raises(target.refusal, match="call it in a CUDA kernel, or in the simulator"):
        target.run(lambda i: memory.allocate().free(), 1)


def tensor_load(scalar=ms.int32, space="tensor", wait=True, **options):
    return ms.Load(scalar, space=space, fragment=ms.TensorFragment("32x32b", 8, wait), **options)


BAD_POLICIES = {
    "columns is 96, but must be one of 32, 64": lambda: ms.TensorMemory(96),
    "cta_group is 4": lambda: ms.TensorMemory(32, 4),
    "shape is '16x32b'": lambda: ms.TensorFragment("16x32b", 8),
    "columns is 512, but must be one of 8, .*, 256.$": lambda: ms.TensorFragment("16x256b", 512),
    "add space='tensor'": lambda: tensor_load(space="shared"),
    "view the vector": lambda: tensor_load(ms.float16),
    "a load always waits": lambda: tensor_load(wait=False),
    "fixes access_size at 256": lambda: tensor_load(access_size=8),
}


@pytest.mark.parametrize("complaint", BAD_POLICIES)
def test_bad_policies(complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        BAD_POLICIES[complaint]()


def every_shape(cta_group, columns=8, shifts=True):
    policy, (load, store), (load2, store2), (load3, store3), (load4, store4) = (
        ms.TensorMemory(512, cta_group),
        *(policies(shape, columns, ms.float32) for shape in TENSOR_SHAPES),
    )

    def kernel(out, column):
        tensor = policy.allocate()
        at = tensor.first_lane(), column
        store(tensor, at, store.access_type.fill(out[0]))
        if shifts:
            tensor.shift_down(column)
        store2(tensor, at, load2(tensor, at) + 1)
        store3(tensor, at, load3(tensor, at) + 1)
        store4(tensor, at, load4(tensor, at) + 1)
        out[cuda.threadIdx.x] = load(tensor, at).sum()
        tensor.free()

    return kernel


SIGNATURE = "float32[::1], int32"


@pytest.mark.parametrize("cta_group, columns", [(1, 8), (2, 128)])
def test_machine_code(compiler, cta_group, columns):
    report = ms.inspect(compiler.jit(every_shape(cta_group, columns)), SIGNATURE, arch="sm_100a")
    ms.testing.assert_no_local_memory(report)
    for opcode in ("UTCATOMSWS", "UTCSHIFT.DOWN", "UTCBAR"):
        ms.testing.assert_instruction(report, None, opcode + ".2CTA" * (cta_group == 2))
    moves = [(a.op, a.nbytes) for a in report.accesses if a.space == "tensor"]
    sizes = [columns * 4] + [columns * 2] * 3
    assert sorted(moves) == sorted((op, size) for op in ("load", "store") for size in sizes)
    assert f"cta_group::{3 - cta_group}" not in report.ptx
    steps = [i.opcode.split(".")[1] for i in report.ptx_instructions if "tcgen05" in i.opcode]
    for step, following in pairwise(steps):
        assert following == {"ld": "wait::ld", "st": "wait::st", "shift": "commit"}.get(
            step, following
        )


@pytest.mark.parametrize("cta_group", [1, 2])
def test_a_shift_is_handed_to_the_other_threads_as_ptx_prescribes(compiler, cta_group):
    policy = ms.TensorMemory(32, cta_group)

    def kernel():
        tensor = policy.allocate()
        tensor.shift_down(0)
        tensor.free()

    report = ms.inspect(compiler.jit(kernel), (), arch="sm_100a")
    opcodes = [i.opcode for i in report.ptx_instructions]
    steps = [name.split(".")[1] for name in opcodes if name.startswith(("tcgen05", "mbarrier"))]
    fences = ["fence::after_thread_sync", "fence::before_thread_sync"]
    expected = ["init", "shift", "commit", "try_wait", "try_wait", fences[0], "inval", fences[1]]
    assert steps[steps.index("init") :][: len(expected)] == expected


def test_a_warp_skips_a_move_together_if_one_thread_fails_its_check(compiler):
    def kernel():
        tensor, at = memory.allocate(), (cuda.threadIdx.x, 0)
        store_rows(tensor, at, load_rows(tensor, at))
        tensor.free()

    report = ms.inspect(compiler.jit(kernel), (), arch="sm_100a")
    names = [".".join(i.opcode.split(".")[:2]) for i in report.ptx_instructions]
    expected = ["vote.sync", "tcgen05.ld", "vote.sync", "tcgen05.st"]
    assert [name for name in names if name in expected] == expected
    ms.testing.assert_instruction(report, None, "VOTE.ALL")


def test_a_leak_is_checked_on_the_gpu_too(compiler):
    def tidy():
        memory.allocate().free()

    def says(kernel, words):
        listing = ms.inspect(compiler.jit(kernel), (), arch="sm_100a").ptx
        return ", ".join(map(str, words.encode())) in listing

    assert says(leak, "call free() first") and not says(tidy, "call free() first")


@pytest.mark.parametrize("arch", [*TENSOR_NEEDS.only, "sm_90a", "sm_100", "sm_120a"])
def test_each_architecture_has_it_or_is_refused(compiler, arch):
    def inspect(shifts):
        def kernel(out):
            tensor = memory.allocate()
            out[0] = load_eight(tensor, (0, 0)).sum()
            tensor.free()

        chosen = (every_shape(1), SIGNATURE) if shifts else (kernel, "int32[::1],")
        return ms.inspect(compiler.jit(chosen[0]), chosen[1], arch=arch)

    if arch in TENSOR_SHIFT_NEEDS.only:
        ms.testing.assert_instruction(inspect(True), None, "UTCSHIFT")
    elif arch in TENSOR_NEEDS.only:
        ms.testing.assert_instruction(inspect(False), None, "LDTM")
        with pytest.raises(Exception, match=f"tcgen05.shift is not available on {arch}: .*sm_100a"):
            inspect(True)
    else:
        with pytest.raises(Exception, match=f"Tensor memory is not available on {arch}: .*sm_100a"):
            inspect(False)


def test_a_trace_says_that_memory_was_not_freed():
    memory = ms.TensorMemory(32)

    def kernel():
        memory.allocate()

    with pytest.raises(ValueError, match="free"):
        ms.trace(kernel, 1, 32)
