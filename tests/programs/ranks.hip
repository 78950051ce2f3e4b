// Each MPI rank computes 18 times its rank plus one on the GPU, and the ranks sum their results.
#include "test.h"

#include <mpi.h>

__global__ void step(unsigned *acc, unsigned k) {
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + k;
}

int main(int argc, char **argv) {
    int rank, ranks;
    CHECK(MPI_Init(&argc, &argv));
    CHECK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    CHECK(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
    unsigned *acc = device_zeros(), sum;
    {
        // The grid tells which rank a row came from.
        Range range("chain");
        for (unsigned k = 1; k <= 3; k++) step<<<rank + 1, 64>>>(acc, k * (rank + 1));
    }
    unsigned own = fetch(acc);
    CHECK(MPI_Allreduce(&own, &sum, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD));
    EXPECT_EQ(sum, 18 * ranks * (ranks + 1) / 2);
    CHECK(MPI_Finalize());
    return pass();
}
