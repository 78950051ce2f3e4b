// A module variable of over 1 GiB, updated in place at its far end.
#include "chain.h"

constexpr size_t words = (size_t{1} << 28) + 1;

__device__ unsigned large[words];

__global__ void step_last(unsigned k, unsigned *result) { *result = large[words - 1] = 3 * large[words - 1] + k; }

int main() {
    unsigned *result = device_zeros();
    for (unsigned k = 1; k <= 3; k++) step_last<<<1, 1>>>(k, result);
    EXPECT_EQ(fetch(result), 18);
    return pass();
}
