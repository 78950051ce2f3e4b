// Four rounds of three kernels that depend on one another. Round r launches r workgroups of each.
#include "test.h"

__device__ void advance(unsigned *acc, unsigned k) {
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + k;
}

__global__ void alpha(unsigned *acc) { advance(acc, 1); }
__global__ void alpha_prime(unsigned *acc) { advance(acc, 2); }

namespace solver {
template <class T> __global__ void beta(T *acc) { advance(acc, 3); }
}

int main() {
    unsigned *acc = device_zeros(), expected = 0;
    {
        Range range("rounds");
        for (unsigned round = 1; round <= 4; round++) {
            alpha<<<round, 64>>>(acc);
            alpha_prime<<<round, 64>>>(acc);
            solver::beta<<<round, 64>>>(acc);
            for (unsigned k = 1; k <= 3; k++) expected = 3 * expected + k;
        }
    }
    EXPECT_EQ(fetch(acc), expected);
    return pass();
}
