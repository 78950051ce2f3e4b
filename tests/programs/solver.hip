// A library whose one call launches several kernels. They reach their data through pointers in device
// memory and in module variables. Compiled with VARIANT, it is a rebuilt `solver_scale` for --replace.
#include "test.h"

constexpr unsigned BLOCK = 64;

struct Plan {
    float *values;
    unsigned *calls;
};

__device__ unsigned solver_calls = 5;
__device__ float solver_bias;
__device__ float *solver_bias_pointer = &solver_bias;
__constant__ float solver_divisor = 1;

// The original never asks for the launch's shape, so on AMD it has no hidden arguments.
extern "C" __global__ void solver_scale(const Plan *plan) {
#if VARIANT == 4
    // Does nothing.
    unsigned at = 1;
#elif VARIANT == 1
    // Right, by another route.
    __shared__ float staged[BLOCK];
    staged[blockDim.x - 1 - threadIdx.x] = plan->values[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    plan->values[at] = staged[BLOCK - 1 - threadIdx.x] / solver_divisor;
#elif VARIANT == 2
    // Right but for rounding.
    unsigned at = blockIdx.x * BLOCK + threadIdx.x;
    plan->values[at] *= 1 / solver_divisor;
#elif VARIANT == 3
    // Wrong in one element.
    unsigned at = blockIdx.x * BLOCK + threadIdx.x;
    plan->values[at] = plan->values[at] / solver_divisor + (at == 200);
#else
    unsigned at = blockIdx.x * BLOCK + threadIdx.x;
    plan->values[at] /= solver_divisor;
#endif
    if (at == 0) solver_calls += 100;
}

#if VARIANT == 3
extern "C" __global__ void solver_count(const Plan *, unsigned) {}
#elif !VARIANT
extern "C" __global__ void solver_count(const Plan *plan) { ++*plan->calls; }

extern "C" __global__ void solver_shift(const Plan *plan, const unsigned *calls, Plan *copy) {
    extern __shared__ float shifts[];
    shifts[threadIdx.x] = *solver_bias_pointer + *calls;
    __syncthreads();
    plan->values[blockIdx.x * blockDim.x + threadIdx.x] += shifts[blockDim.x - 1 - threadIdx.x];
    *copy = *plan;
}

static __attribute__((noinline)) void solve(Plan *plans, unsigned *calls, float bias) {
    solver_count<<<1, 1>>>(plans);
    CHECK(hipMemcpyToSymbol(solver_bias, &bias, sizeof bias));
    CHECK(hipMemsetAsync(plans + 1, 0, sizeof(Plan)));
    solver_shift<<<4, BLOCK, BLOCK * sizeof(float)>>>(plans, calls, plans + 1);
    solver_scale<<<4, BLOCK>>>(plans + 1);
}

static Plan *plans;
static unsigned *calls;

// Launches nothing.
extern "C" void solver_prepare(float *values) {
    float divisor = 3;
    CHECK(hipMemcpyToSymbol(solver_divisor, &divisor, sizeof divisor));
    CHECK(hipGetSymbolAddress((void **)&calls, solver_calls));
    Plan plan = {values, calls};
    plans = device_zeros<Plan>(2);
    CHECK(hipMemcpy(plans, &plan, sizeof plan, hipMemcpyHostToDevice));
}

// It ends with a jump, so it is not on the stack at any launch.
extern "C" void solver_solve(float bias) { solve(plans, calls, bias); }
#endif
