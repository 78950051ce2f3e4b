// acc = 3 * acc + k for k = 1, 2, 3 leaves 18. A step that is repeated, lost or out of order does not.
// Each mode reaches acc in another way. Launch k has k workgroups, so that the three can be told apart.
#include "test.h"

struct Holder {
    char before[13];
    unsigned *acc;
};

__device__ unsigned variable;

__device__ void advance(unsigned &acc, unsigned k) {
    if (blockIdx.x + threadIdx.x == 0) acc = 3 * acc + k;
}

__global__ void step(unsigned *acc, unsigned k) { advance(*acc, k); }
__global__ void step_indirect(unsigned **acc, unsigned k) { advance(**acc, k); }
__global__ void step_in_struct(Holder holder, unsigned k) { advance(*holder.acc, k); }
__global__ void step_variable(unsigned k) { advance(variable, k); }

__global__ void step_split_pointer(unsigned high, unsigned k, unsigned low) {
    advance(*(unsigned *)((uint64_t)high << 32 | low), k);
}

// The host has no name for this variable.
__global__ void step_static_local(unsigned *result, unsigned k) {
    static unsigned acc;
    advance(acc, k);
    if (blockIdx.x + threadIdx.x == 0) *result = acc;
}

template <class Launch> void chain(Launch launch) {
    Range range("chain");
    for (unsigned k = 1; k <= 3; k++) launch(k);
    CHECK(hipGetLastError());
}

void direct() {
    unsigned *acc = device_zeros();
    chain([&](unsigned k) { step<<<k, 128>>>(acc, k); });
    EXPECT_EQ(fetch(acc), 18);
}

void indirect() {
    unsigned *acc = device_zeros();
    unsigned **pointer = device_zeros<unsigned *>();
    CHECK(hipMemcpy(pointer, &acc, sizeof acc, hipMemcpyHostToDevice));
    chain([&](unsigned k) { step_indirect<<<k, 128>>>(pointer, k); });
    EXPECT_EQ(fetch(acc), 18);
}

void in_struct() {
    Holder holder{{}, device_zeros()};
    chain([&](unsigned k) { step_in_struct<<<k, 128>>>(holder, k); });
    EXPECT_EQ(fetch(holder.acc), 18);
}

void split_pointer() {
    unsigned *acc = device_zeros();
    chain([&](unsigned k) { step_split_pointer<<<k, 128>>>((uint64_t)acc >> 32, k, (unsigned)(uint64_t)acc); });
    EXPECT_EQ(fetch(acc), 18);
}

// The first launch is also the program's first use of the GPU.
void in_variable() {
    chain([](unsigned k) { step_variable<<<k, 128>>>(k); });
    unsigned acc;
    CHECK(hipMemcpyFromSymbol(&acc, variable, sizeof acc));
    EXPECT_EQ(acc, 18);
}

void static_local() {
    unsigned *result = device_zeros();
    chain([&](unsigned k) { step_static_local<<<k, 128>>>(result, k); });
    EXPECT_EQ(fetch(result), 18);
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"direct", direct},
        {"indirect", indirect},
        {"in-struct", in_struct},
        {"split-pointer", split_pointer},
        {"variable", in_variable},
        {"static-local", static_local},
    });
}
