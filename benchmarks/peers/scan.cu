// CUB's scan by key. With no scratch memory, it returns how much it needs.
#include <cub/device/device_scan.cuh>

extern "C" int scan(const int* keys, const int* values, int* out, size_t count, void* scratch, size_t nbytes) {
    cub::DeviceScan::InclusiveSumByKey(scratch, nbytes, keys, values, out, int(count));
    return int(nbytes);
}
