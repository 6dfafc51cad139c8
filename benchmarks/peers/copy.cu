// The limit of the memory: one 16-byte copy for each thread.
#include <cstddef>

__global__ void copy_kernel(const uint4* source, uint4* out, size_t count) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) out[i] = source[i];
}

extern "C" void copy(const uint4* source, uint4* out, size_t count, size_t threads) {
    copy_kernel<<<(count + threads - 1) / threads, threads>>>(source, out, count);
}
