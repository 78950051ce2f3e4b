// A value that GPU work changes step by step, and what the host expects it to be. Steps do not commute,
// so one that is repeated, lost or out of order shows.
#pragma once

#include "test.h"

#include <vector>

__global__ void step(unsigned *acc, unsigned k) {
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + k;
}

// Makes acc depend on every word of `data`, and on its position. One workgroup.
__global__ void absorb(unsigned *acc, const unsigned *data, unsigned count) {
    unsigned sum = 0;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) sum += data[i] * (2 * i + 1);
    if (threadIdx.x == 0) *acc *= 3;
    __syncthreads();
    atomicAdd(acc, sum);
}

__global__ void scramble(unsigned *data, unsigned count) {
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        data[i] = 5 * data[i] + i;
    }
}

using Words = std::vector<unsigned>;

inline Words pattern(size_t count, unsigned seed) {
    Words words(count);
    for (size_t i = 0; i < count; i++) words[i] = seed * 2654435761u + 3 * i;
    return words;
}

inline void scramble_both(unsigned *data, Words &model, hipStream_t stream = 0) {
    scramble<<<2, 256, 0, stream>>>(data, model.size());
    for (size_t i = 0; i < model.size(); i++) model[i] = 5 * model[i] + i;
}

inline void expect_words(const unsigned *data, const Words &model) {
    Words found(model.size());
    CHECK(hipDeviceSynchronize());
    CHECK(hipMemcpy(found.data(), data, 4 * found.size(), hipMemcpyDefault));
    for (size_t i = 0; i < found.size(); i++) {
        if (found[i] != model[i]) FAIL("word %zu is %u, not %u", i, found[i], model[i]);
    }
}

struct Chain {
    // Starts as zero.
    unsigned *acc = device_zeros();
    unsigned expected = 0;
    unsigned steps = 0;

    void step(hipStream_t stream = 0) {
        ::step<<<1, 64, 0, stream>>>(acc, ++steps);
        CHECK(hipGetLastError());
        expect_step(steps);
    }

    // For a step that was launched in some other way.
    void expect_step(unsigned k) { expected = 3 * expected + k; }

    // `model` is what `data` will hold by then.
    void absorb(const unsigned *data, const Words &model, hipStream_t stream = 0) {
        ::absorb<<<1, 256, 0, stream>>>(acc, data, model.size());
        CHECK(hipGetLastError());
        expected *= 3;
        for (size_t i = 0; i < model.size(); i++) expected += model[i] * (2 * i + 1);
    }

    void check() const {
        unsigned found;
        CHECK(hipDeviceSynchronize());
        CHECK(hipMemcpy(&found, acc, sizeof found, hipMemcpyDefault));
        EXPECT_EQ(found, expected);
    }
};
