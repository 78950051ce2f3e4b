// acc = 3 * acc + k, by k workgroups of one wave each.
#include <hip/hip_runtime.h>
#include <roctx.h>

__device__ int acc;

__global__ void advance() {
    if (blockIdx.x + threadIdx.x == 0) acc = 3 * acc + gridDim.x;
}

extern "C" int launch(int k) {
    int result;
    advance<<<k, 64>>>();
    return hipMemcpyFromSymbol(&result, acc, sizeof result) == hipSuccess ? result : -1;
}

extern "C" int launch_in_roctx_range(int k) {
    roctxRangePushA("roctx");
    launch(k);
    return roctxRangePop();
}
