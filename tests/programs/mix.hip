// A kernel that moves many different counters: loads, stores, shared memory, atomics and floats.
#include "test.h"

constexpr unsigned THREADS = 128;

__global__ void mix(const float *in, double *out, unsigned *total) {
    __shared__ float tile[THREADS];
    unsigned i = blockIdx.x * THREADS + threadIdx.x;
    tile[threadIdx.x] = in[i] * in[i] + threadIdx.x;
    __syncthreads();
    out[i] += tile[THREADS - 1 - threadIdx.x];
    if (threadIdx.x == 0) atomicAdd(total, 1);
}

// Launch k, from 1, has k * step workgroups, so that each has counts of its own.
void launch(unsigned launches, unsigned step) {
    float *in = device_zeros<float>(launches * step * THREADS);
    double *out = device_zeros<double>(launches * step * THREADS);
    unsigned *total = device_zeros();
    for (unsigned k = 1; k <= launches; k++) mix<<<k * step, THREADS>>>(in, out, total);
    EXPECT_EQ(fetch(total), step * launches * (launches + 1) / 2);
    EXPECT_EQ(fetch(out), launches * (THREADS - 1));
}

// The first two devices and the last two. HIP compiles its own kernels for each one that is used.
void outer_devices() {
    int devices;
    CHECK(hipGetDeviceCount(&devices));
    for (int device = 0; device < devices; device++) {
        if (device >= 2 && device < devices - 2) continue;
        CHECK(hipSetDevice(device));
        launch(1, 24 + device);
    }
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"twice", [] { launch(2, 16); }},
        {"often", [] { launch(70, 1); }},
        {"outer-devices", outer_devices},
    });
}
