// The twin of examples/gemm.py: the same tiles, swizzle, pipeline and order of blocks, with the
// instructions that CUDA C++ offers for each type. It takes only whole tiles, and checks nothing.
#include <cstdint>
#include <cuda_fp16.h>
#include <type_traits>

enum Kind { FLOAT16, INT4, BIN1 };
constexpr int ROWS_TOGETHER = 8, DEPTH_BYTES = 128;

template <Kind kind, class Sum>
__device__ void mma(Sum (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(name, sum)                                                                      \
    asm volatile("mma.sync.aligned." name " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (kind == FLOAT16) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else if constexpr (kind == INT4) MMA("m16n8k64.row.col.s32.s4.s4.s32", "+r");
    else MMA("m16n8k256.row.col.s32.b1.b1.s32.xor.popc", "+r");
}

// Four warps' 64 x 128 x 16 product of shared tiles, whose rows of 128 bytes are swizzled.
__device__ void group_mma(float (&c)[16][4], uint32_t a, uint32_t b) {
    auto descriptor = [](uint32_t address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | address >> 4; };
#define CELL(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define CELLS(j) CELL(j), CELL(j + 1), CELL(j + 2), CELL(j + 3)
#define TEN(n) "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63}, %64, %65, 1, 1, 1, 0, 0;"
                 : CELLS(0), CELLS(4), CELLS(8), CELLS(12) : "l"(descriptor(a)), "l"(descriptor(b)));
}

__device__ uint32_t swizzled(uint32_t row, uint32_t chunk) {
    return row * DEPTH_BYTES + (chunk ^ row % 8) * 16;
}

__device__ void load_matrices(uint32_t (&r)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

template <int ROWS, int THREADS>
__device__ void fetch(uint32_t tile, const char* corner, size_t pitch) {
    uint32_t row = threadIdx.x / 8, chunk = threadIdx.x % 8;
#pragma unroll
    for (int down = 0; down < ROWS; down += THREADS / 8)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                     :: "r"(tile + swizzled(row, chunk) + down * DEPTH_BYTES),
                        "l"(corner + (row + down) * pitch + chunk * 16) : "memory");
}

template <Kind kind, int ROWS, int COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int STAGES>
__global__ void __launch_bounds__(ROWS / WARP_ROWS * (COLUMNS / WARP_COLUMNS) * 32, 2)
gemm_kernel(const char* a, const char* b, const void* bias, void* out, size_t n, size_t pitch) {
    using Sum = std::conditional_t<kind == FLOAT16, float, int>;
    using Result = std::conditional_t<kind == FLOAT16, half, int>;
    constexpr int ACROSS = COLUMNS / WARP_COLUMNS, THREADS = ROWS / WARP_ROWS * ACROSS * 32;
    constexpr int STAGE_BYTES = (ROWS + COLUMNS) * DEPTH_BYTES, M = WARP_ROWS / 16, N = WARP_COLUMNS / 8;
    extern __shared__ __align__(1024) char memory[];
    uint32_t shared = __cvta_generic_to_shared(memory), lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    size_t top = (blockIdx.y * ROWS_TOGETHER + blockIdx.x % ROWS_TOGETHER) * ROWS;
    size_t left = blockIdx.x / ROWS_TOGETHER * COLUMNS;
    uint32_t row = warp / ACROSS * WARP_ROWS, column = warp % ACROSS * WARP_COLUMNS;
    int steps = pitch / DEPTH_BYTES;

    auto fetch_stage = [&](int step) {
        uint32_t stage = shared + step % STAGES * STAGE_BYTES;
        if (step < steps) {
            fetch<ROWS, THREADS>(stage, a + top * pitch + step * DEPTH_BYTES, pitch);
            fetch<COLUMNS, THREADS>(stage + ROWS * DEPTH_BYTES, b + left * pitch + step * DEPTH_BYTES, pitch);
        }
        asm volatile("cp.async.commit_group;");
    };
    for (int step = 0; step < STAGES - 1; ++step) fetch_stage(step);

    Sum sums[M][N][4];
    size_t first = left + column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < M * N * 4; ++i)
        sums[i / 4 / N][i / 4 % N][i % 4] = static_cast<const Result*>(bias)[first + i / 4 % N * 8 + i % 2];

    for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        __syncthreads();
        fetch_stage(step + STAGES - 1);
        uint32_t tile_a = shared + step % STAGES * STAGE_BYTES, tile_b = tile_a + ROWS * DEPTH_BYTES;
        if constexpr (ACROSS == 1) {
            asm volatile("fence.proxy.async.shared::cta; wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
            for (int k = 0; k < DEPTH_BYTES; k += 32)
                group_mma(sums[0], tile_a + row / 64 * 64 * DEPTH_BYTES + k, tile_b + k);
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
            for (int i = 0; i < N * 4; ++i) asm volatile("" : "+f"(sums[0][i / 4][i % 4]));
        }
#pragma unroll
        for (int chunk = 0; ACROSS > 1 && chunk < DEPTH_BYTES / 16; chunk += 2) {
            uint32_t x[M][4], y[N / 2][4];
#pragma unroll
            for (int i = 0; i < M; ++i)
                load_matrices(x[i], tile_a + swizzled(row + lane % 16, chunk + lane / 16) + i * 16 * DEPTH_BYTES);
#pragma unroll
            for (int j = 0; j < N / 2; ++j)
                load_matrices(y[j], tile_b + swizzled(column + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2) + j * 16 * DEPTH_BYTES);
#pragma unroll
            for (int i = 0; i < M; ++i)
#pragma unroll
                for (int along = 0; along < N; ++along) {
                    int j = i % 2 ? N - 1 - along : along;
                    mma<kind>(sums[i][j], x[i], y[j / 2][j % 2 * 2], y[j / 2][j % 2 * 2 + 1]);
                }
        }
    }

    struct alignas(2 * sizeof(Result)) Pair { Result x, y; };
#pragma unroll
    for (int i = 0; i < 2 * M; ++i)
#pragma unroll
        for (int j = 0; j < N; ++j) {
            Sum* pair = sums[i / 2][j] + i % 2 * 2;
            Result* target = static_cast<Result*>(out) + (top + row + i * 8 + lane / 4) * n + first + j * 8;
            *reinterpret_cast<Pair*>(target) = {Result(max(pair[0], Sum(0))), Result(max(pair[1], Sum(0)))};
        }
}

// The name spells the tiling, so that the benchmark cannot pair ours with another.
#define TWIN(name, kind, ROWS, COLUMNS, WARP_ROWS, WARP_COLUMNS, STAGES)                           \
    extern "C" void name##_##ROWS##_##COLUMNS##_##WARP_ROWS##_##WARP_COLUMNS##_##STAGES(           \
        const char* a, const char* b, const void* bias, void* out, size_t m, size_t n, size_t pitch) { \
        auto kernel = gemm_kernel<kind, ROWS, COLUMNS, WARP_ROWS, WARP_COLUMNS, STAGES>;           \
        int nbytes = STAGES * (ROWS + COLUMNS) * DEPTH_BYTES;                                      \
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, nbytes);         \
        dim3 grid(n / COLUMNS * ROWS_TOGETHER, m / ROWS / ROWS_TOGETHER);                          \
        kernel<<<grid, ROWS / WARP_ROWS * (COLUMNS / WARP_COLUMNS) * 32, nbytes>>>(a, b, bias, out, n, pitch); \
    }

TWIN(float16, FLOAT16, 128, 128, 64, 64, 3)
TWIN(float16, FLOAT16, 128, 128, 16, 128, 3)
TWIN(int4, INT4, 128, 128, 64, 64, 3)
TWIN(bin1, BIN1, 128, 64, 64, 32, 3)
