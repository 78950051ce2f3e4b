// A library with a kernel and a variable of its own, which modules.hip loads inside a range.
#include "test.h"

__device__ unsigned launches;

// Launch n is step 10 * n.
__global__ void plugin_step(unsigned *acc) {
    if (threadIdx.x == 0) *acc = 3 * *acc + 10 * ++launches;
}

extern "C" void launch_plugin_step(unsigned *acc) {
    plugin_step<<<1, 64>>>(acc);
    CHECK(hipGetLastError());
}
