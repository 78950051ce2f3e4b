// CUDA only: one cuBLAS triangular solve, which becomes several kernels.
#include "test.h"

#include <cmath>
#include <cublas_v2.h>
#include <vector>

int main() {
    constexpr int SIZE = 1024;
    std::vector<float> matrix(SIZE * SIZE), sides(SIZE * SIZE);
    for (int at = 0; at < SIZE * SIZE; at++) {
        matrix[at] = at % (SIZE + 1) ? drand48() / SIZE : 2;
        sides[at] = drand48();
    }
    float *a = device_zeros<float>(matrix.size()), *b = device_zeros<float>(sides.size()), one = 1;
    CHECK(hipMemcpy(a, matrix.data(), matrix.size() * sizeof(float), hipMemcpyHostToDevice));
    CHECK(hipMemcpy(b, sides.data(), sides.size() * sizeof(float), hipMemcpyHostToDevice));
    cublasHandle_t blas;
    CHECK(cublasCreate(&blas));
    {
        Range range("solve");
        CHECK(cublasStrsm(blas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, SIZE, SIZE,
                          &one, a, SIZE, b, SIZE));
    }
    EXPECT(std::fabs(fetch(b + 1) - (sides[1] - matrix[1] * sides[0] / 2) / 2) < 1e-5);
    return pass();
}
