// Heat spreads through a plate from a hot spot. Each step depends on the one before and updates memory
// in place, so a profiler that ran it again without restoring memory would change the answer.
#include <hip/hip_runtime.h>
#include <roctx.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int side = 128;
constexpr int cells = side * side;
constexpr int steps = 8;
constexpr int threads = 256;

// The heat that flows into each cell. The edges are insulated, so the total never changes.
__global__ void flow(const float *temperature, float *change) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    int x = cell % side, y = cell / side;
    float neighbours = temperature[y * side + max(x - 1, 0)] + temperature[y * side + min(x + 1, side - 1)] +
                       temperature[max(y - 1, 0) * side + x] + temperature[min(y + 1, side - 1) * side + x];
    change[cell] = 0.2f * (neighbours - 4 * temperature[cell]);
}

__global__ void advance(float *temperature, const float *change) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    temperature[cell] += change[cell];
}

__global__ void sum_blocks(const float *temperature, float *sums) {
    __shared__ float partial[threads];
    partial[threadIdx.x] = temperature[blockIdx.x * blockDim.x + threadIdx.x];
    for (int half = threads / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

void check(hipError_t status) {
    if (status == hipSuccess) return;
    fprintf(stderr, "heat: %s\n", hipGetErrorString(status));
    exit(1);
}

int main() {
    constexpr int blocks = cells / threads, centre = side / 2 * side + side / 2;
    std::vector<float> plate(cells), sums(blocks);
    plate[centre] = 1000;

    float *temperature, *change, *block_sums;
    check(hipMalloc(&temperature, cells * sizeof(float)));
    check(hipMalloc(&change, cells * sizeof(float)));
    check(hipMalloc(&block_sums, blocks * sizeof(float)));
    check(hipMemcpy(temperature, plate.data(), cells * sizeof(float), hipMemcpyHostToDevice));

    roctxRangePushA("solve");
    for (int step = 0; step < steps; step++) {
        flow<<<blocks, threads>>>(temperature, change);
        advance<<<blocks, threads>>>(temperature, change);
    }
    sum_blocks<<<blocks, threads>>>(temperature, block_sums);
    roctxRangePop();

    check(hipMemcpy(plate.data(), temperature, cells * sizeof(float), hipMemcpyDeviceToHost));
    check(hipMemcpy(sums.data(), block_sums, blocks * sizeof(float), hipMemcpyDeviceToHost));
    float total = 0;
    for (float sum : sums) total += sum;
    printf("After %d steps the centre is at %.2f, and the plate holds %.2f\n", steps, plate[centre], total);
    return std::fabs(total - 1000) > 0.01f;
}
