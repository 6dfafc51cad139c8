"""For each query, the nearest of many packed binary codes, by Hamming distance on tensor cores."""

import numpy as np
from numba import cuda

import memspace as ms

QUERIES, CODES, DEPTH, THREADS = 32, 64, 512, 64  # a block's; each of two warps takes 16 queries
TILES_PER_BLOCK = 64
INDEX_BITS = 12  # of a code within its block's TILES_PER_BLOCK * CODES
FAR = 2**31 - 1
MAX_ROW_BYTES = 64_000  # so that a distance and an index share an int32

copies = [
    ms.TileCopy(ms.bin1, (rows, DEPTH), THREADS, ms.swizzled((rows, DEPTH), ms.bin1))
    for rows in (QUERIES, CODES)
]
pipeline = ms.Pipeline(*copies, stages=2)
tile = ms.Mma(ms.bin1, (16, CODES, DEPTH))
load_queries = ms.Load(ms.bin1, space="shared", fragment=tile.a())
load_codes = ms.Load(ms.bin1, space="shared", fragment=tile.b())
store_keys = ms.Store(ms.int32, space="shared", fragment=tile.acc())
load_half_row = ms.Load(ms.int32, 32, "shared")


@cuda.jit(device=True)
def column_of(value, row, column):
    return column


@cuda.jit
def search_kernel(queries, codes, nearest):
    top, first = cuda.blockIdx.y * QUERIES, cuda.blockIdx.x * TILES_PER_BLOCK * CODES
    row, steps = cuda.threadIdx.x // 32 * 16, (codes.shape[1] * 8 + DEPTH - 1) // DEPTH
    count = min(codes.shape[0] - first, TILES_PER_BLOCK * CODES)
    fetches = (count + CODES - 1) // CODES * steps
    zeros = store_keys.access_type.fill(0)
    best, distances, columns = zeros + FAR, zeros, zeros.map_indexed(column_of)

    stages = pipeline.open()
    stages.fetch(queries, (top, 0), codes, (first, 0))
    for i in range(fetches):
        query_tile, code_tile = stages.wait()
        if i + 1 < fetches:
            k = (i + 1) % steps * DEPTH
            stages.fetch(queries, (top, k), codes, (first + (i + 1) // steps * CODES, k))
        a, b = load_queries(query_tile, (row, 0)), load_codes(code_tile, (0, 0))
        distances = ms.mma_xor(a, b, distances)
        if (i + 1) % steps == 0:
            # The least key is the least distance, and then the first code.
            numbers = columns + i // steps * CODES
            keys = ms.where(numbers < count, distances << INDEX_BITS | numbers, FAR)
            best, distances = ms.minimum(best, keys), zeros

    candidates = ms.shared_array((QUERIES, CODES), ms.int32)
    store_keys(candidates, (row, 0), best)
    cuda.syncthreads()
    query = cuda.threadIdx.x // 2
    key = np.int64(load_half_row(candidates, (query, cuda.threadIdx.x % 2 * 32)).min())
    if top + query < queries.shape[0]:
        distance, number = key >> INDEX_BITS, first + key % (1 << INDEX_BITS)
        cuda.atomic.min(nearest, top + query, distance << 32 | number)


def search(queries, codes):
    """The index of each query's nearest code, and its distance, for up to 2 million queries."""
    width = codes.shape[1]
    if queries.dtype.itemsize * codes.dtype.itemsize != 1 or queries.shape[1] != width:
        raise ValueError("The queries and the codes must be rows of equally many bytes.")
    if not len(codes) or not 0 < width <= MAX_ROW_BYTES:
        raise ValueError(f"A search needs at least one code, of 1 to {MAX_ROW_BYTES:,} bytes.")
    if not len(queries):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    nearest = cuda.to_device(np.full(len(queries), 2**63 - 1))
    grid = -(-len(codes) // (TILES_PER_BLOCK * CODES)), -(-len(queries) // QUERIES)
    search_kernel[grid, THREADS](queries, codes, nearest)
    distances, indices = np.divmod(nearest.copy_to_host(), 2**32)
    return indices, distances
