"""Running sums that start again wherever the key changes, in one pass over memory.

Each block publishes its tile's last sum, and looks back over those of the tiles before it
(Merrill and Garland's decoupled look-back).
"""

from functools import cache

import numpy as np
from numba import cuda

import memspace as ms

# By the bytes of a key and of a value. Other sizes take what is tuned for a copy.
CONFIGS = {(4, 4): ms.BlockConfig(128, 32, "warp_transpose")}
# A tile's status: nothing yet; the sum of its own values; or the sum that the next tile needs.
EMPTY, PARTIAL, COMPLETE = 0, 1, 2
# A tile's wait before it first looks back, and between looks. Earlier ones only slow the others.
DELAY_NS, PAUSE_NS = 1000, 200
STATE_BYTES = 128  # a cache line for each tile's: L2 serves the accesses to one line in turn
CAN_SLEEP = hasattr(cuda, "nanosleep")  # the simulator cannot, and runs the tiles in order


@cache
def scan_kernels(key, value, config):
    threads, items, _ = config
    if threads % 32:
        raise ValueError(f"A scan needs whole warps, not {threads} threads.")
    load_keys, load_values = ms.BlockLoad(key, *config), ms.BlockLoad(value, *config)
    store, load_key = ms.BlockStore(value, *config), ms.Load(key, 1, "global")
    # A status and its sum travel in one access, so no fence is needed between them.
    read = ms.Load(value, 2, "global", cache="relaxed.gpu")
    publish = ms.Store(value, 2, "global", cache="relaxed.gpu")
    State, number, warps, last = read.access_type, value.dtype.type, threads // 32, items - 1
    warps_and_tile, spacing = warps + 1, STATE_BYTES * 8 // value.bits

    @cuda.jit(device=True)
    def look_back(states, tile, lane):
        """The sum that runs into a tile. Each lane of a warp examines one tile at a time."""
        carried, nearest = number(0), tile - 1
        if CAN_SLEEP:
            cuda.nanosleep(DELAY_NS)
        while True:
            state = read(states, max(nearest - lane, 0) * spacing)  # 0 is never PARTIAL
            status, total = state[0], state[1]
            stop = ms.warp_min(np.int32(lane * 4 + np.int32(status) if status != PARTIAL else 129))
            if stop & 3 == EMPTY:
                cuda.nanosleep(PAUSE_NS)
                continue
            carried = number(carried + ms.warp_sum(total if lane <= stop >> 2 else number(0)))
            if stop & 3 == COMPLETE:
                return carried
            nearest -= 32

    @cuda.jit
    def scan(keys, values, out, states):
        tile, thread = cuda.blockIdx.x, cuda.threadIdx.x
        first, warp, lane = tile * store.tile_size, thread >> 5, thread & 31
        before = load_key.masked(keys, max(first + thread * items - 1, 0))
        own_keys = load_keys(keys, first)
        sums = load_values(values, first)
        changes = own_keys != ms.concat(before, own_keys[:last])

        total, restarts = number(0), changes.any()
        for k in range(items):
            total = sums[k] if changes[k] else number(total + sums[k])
        for doubling in range(5):
            distance = 1 << doubling
            lower_total, lower_restarts = (
                ms.shuffle(total, lane - distance),
                ms.shuffle(restarts, lane - distance),
            )
            if lane >= distance and not restarts:
                total, restarts = number(total + lower_total), lower_restarts != 0

        ends = ms.shared_array((warps_and_tile, 2), value)
        if lane == 31:
            ends[warp, 0], ends[warp, 1] = restarts, total
        cuda.syncthreads()
        if warp == 0:
            own, is_complete = number(0), tile == 0
            for w in range(warps):
                own = ends[w, 1] if ends[w, 0] else number(own + ends[w, 1])
                is_complete = is_complete or ends[w, 0] != 0
            if lane == 0:
                publish(states, tile * spacing, State(COMPLETE if is_complete else PARTIAL, own))
            carried = look_back(states, tile, lane) if tile else number(0)
            if lane == 0:
                ends[warps, 1] = carried
            if lane == 0 and not is_complete:
                publish(states, tile * spacing, State(COMPLETE, number(carried + own)))
        cuda.syncthreads()

        running = ends[warps, 1]
        for w in range(warps - 1):
            if w < warp:
                running = ends[w, 1] if ends[w, 0] else number(running + ends[w, 1])
        lower_total, lower_restarts = ms.shuffle(total, lane - 1), ms.shuffle(restarts, lane - 1)
        if lane:
            running = lower_total if lower_restarts else number(running + lower_total)
        for k in range(items):
            running = sums[k] if changes[k] else number(running + sums[k])
            sums = sums.replace(k, running)
        store(out, first, sums)

    @cuda.jit
    def reset(states):
        publish.masked(states, cuda.grid(1) * spacing, State.fill(EMPTY))

    return reset, scan


def scan_by_key(keys, values, out, states=None, config=None):
    """Keys are integers, and values have 32 or 64 bits. `states` is scratch, STATE_BYTES a tile."""
    if not keys.shape == values.shape == out.shape:
        raise ValueError("The keys, the values and the result must be equally long.")
    if not len(keys):
        return
    key, value = (ms.Vector(array.dtype, 1).scalar for array in (keys, values))
    sizes = keys.dtype.itemsize, values.dtype.itemsize
    config = config or CONFIGS.get(sizes)
    if config is None:
        arch = "sm_{}{}".format(*cuda.get_current_device().compute_capability)
        config = ms.tuned(f"uint{8 * max(sizes)}", arch)
    tiles = -(-len(keys) // (config.threads * config.items))
    count = tiles * STATE_BYTES // values.dtype.itemsize
    states = cuda.device_array(count, values.dtype) if states is None else states
    if len(states) < count:
        raise ValueError(f"states has {len(states)} values, but {tiles} tiles need {count}.")
    reset, scan = scan_kernels(key, value, config)
    reset[-(-tiles // 64), 64](states)
    scan[tiles, config.threads](keys, values, out, states)
