// Unusual launches, and very many of them.
// usage: launches MODE [COUNT]
#include "chain.h"

#ifdef __HIPCC__
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_ext.h>
#else
#include <cooperative_groups.h>
#endif

struct Large {
    unsigned words[950];
};

__device__ unsigned calls;

__global__ void take_large(unsigned *acc, Large large) {
    if (threadIdx.x == 0) *acc = 3 * *acc + large.words[0] + large.words[949];
}

__global__ void take_mixed(char a, unsigned *acc, short b, double c) {
    if (threadIdx.x == 0) *acc = 3 * *acc + a + b + (unsigned)c;
}

__global__ void take_nothing() {
    if (threadIdx.x == 0) calls += 1;
}

// The runtime reuses its argument blocks, so each launch's must be kept when it is submitted.
void arguments() {
    Chain chain;
    {
        Range range("work");
        Large large{};
        for (unsigned k = 1; k <= 64; k++) {
            large.words[0] = k, large.words[949] = 1000 * k;
            take_large<<<1, 64>>>(chain.acc, large);
            chain.expect_step(1001 * k);
            if (k % 16 == 0) CHECK(hipDeviceSynchronize());
        }
        take_mixed<<<1, 64>>>(1, chain.acc, 20, 300.5);
        chain.expect_step(321);
        take_nothing<<<1, 64>>>();
    }
    chain.check();
    unsigned found;
    CHECK(hipMemcpyFromSymbol(&found, calls, 4));
    EXPECT_EQ(found, 1);
}

__global__ void count_threads(unsigned *count) { atomicAdd(count, 1); }

// Three dimensions, and workgroups that end in a partial wave.
void shapes() {
    unsigned *count = device_zeros();
    {
        Range range("work");
        count_threads<<<dim3(2, 3, 4), dim3(5, 7, 3)>>>(count);
        count_threads<<<1, 1>>>(count);
        count_threads<<<3, 1024>>>(count);
    }
    EXPECT_EQ(fetch(count), 24 * 105 + 1 + 3072);
}

// Goes through the last word of its dynamic shared memory.
__global__ void step_through_shared(unsigned *acc, unsigned words) {
    extern __shared__ unsigned shared[];
    if (threadIdx.x == 1) shared[words - 1] = words;
    __syncthreads();
    if (threadIdx.x == 0) *acc = 3 * *acc + shared[words - 1];
}

// On CUDA the first launch is illegal under the limit that is in force at the range's end.
void attributes() {
    Chain chain;
    {
        Range range("work");
        for (int bytes : {60 << 10, 1 << 10, 56 << 10, 2 << 10}) {
            CHECK(hipFuncSetAttribute((void *)step_through_shared, hipFuncAttributeMaxDynamicSharedMemorySize, bytes));
            step_through_shared<<<1, 64, bytes>>>(chain.acc, bytes / 4);
            CHECK(hipGetLastError());
            chain.expect_step(bytes / 4);
        }
    }
    chain.check();
}

// The first workgroup reads what the last one wrote before the barrier.
__global__ void step_across_grid(unsigned *acc, unsigned *mail, unsigned k) {
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *mail = k;
    cooperative_groups::this_grid().sync();
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + *mail;
}

void cooperative() {
    Chain chain;
    unsigned *mail = device_zeros();
    {
        Range range("work");
        chain.step();
        for (unsigned k : {20, 30}) {
            void *arguments[] = {&chain.acc, &mail, &k};
            CHECK(hipLaunchCooperativeKernel((void *)step_across_grid, dim3(4), dim3(64), arguments, 0, 0));
            chain.expect_step(k);
        }
        chain.step();
    }
    chain.check();
}

#ifdef __HIPCC__
// Those that rocBLAS and MIOpen use are among them. Their last arguments go on the stack, and each matters.
void extensions() {
    Chain chain;
    hipStream_t stream = new_stream();
    hipEvent_t events[4];
    for (hipEvent_t &event : events) CHECK(hipEventCreate(&event));
    hipFunction_t function;
    CHECK(hipGetFuncBySymbol(&function, (void *)step));
    unsigned k = 0, *copy = device_zeros();
    void *arguments[] = {&chain.acc, &k};
    auto launched = [&](hipError_t status) {
        CHECK(status);
        chain.expect_step(k++);
    };
    {
        Range range("work");
        launched(hipLaunchKernel_spt((void *)step, dim3(1), dim3(64), arguments, 0, stream));
        launched(hipExtLaunchKernel((void *)step, dim3(1), dim3(64), arguments, 0, stream, events[0], events[1], 0));
        launched(hipExtModuleLaunchKernel(function, 64, 1, 1, 64, 1, 1, 0, stream, arguments, nullptr, events[2], events[3], 0));
        launched(hipModuleLaunchCooperativeKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, arguments));
        CHECK(hipMemcpy2DAsync(copy, 4, chain.acc, 4, 4, 1, hipMemcpyDeviceToDevice, stream));
    }
    chain.check();
    EXPECT_EQ(fetch(copy), chain.expected);
    float milliseconds;
    for (int pair : {0, 2}) CHECK(hipEventElapsedTime(&milliseconds, events[pair], events[pair + 1]));
}
#else
// The result holds the cluster's size, so a replay that drops the attribute diverges.
__global__ void step_by_cluster_size(unsigned *acc) {
#if __CUDA_ARCH__ >= 900
    cooperative_groups::this_cluster().sync();
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + cooperative_groups::this_cluster().num_blocks();
#endif
}

void cluster() {
    Chain chain;
    {
        Range range("work");
        for (unsigned size : {2, 4}) {
            cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
            attribute.val.clusterDim = {size, 1, 1};
            cudaLaunchConfig_t launch{dim3(8), dim3(64), 0, 0, &attribute, 1};
            CHECK(cudaLaunchKernelEx(&launch, step_by_cluster_size, chain.acc));
            chain.expect_step(size);
        }
    }
    chain.check();
}
#endif

// A call that the runtime refuses does nothing, and its error is the program's to see.
void refused() {
    Chain chain;
    {
        Range range("work");
        chain.step();
        step<<<1, 4096>>>(chain.acc, 9);
        EXPECT(hipGetLastError() != hipSuccess);
        EXPECT(hipFree(&chain) != hipSuccess);
        EXPECT(hipMemset(nullptr, 0, 4) != hipSuccess);
        (void)hipGetLastError();
        chain.step();
    }
    CHECK(hipGetLastError());
    chain.check();
}

int count;

void many() {
    Chain chain;
    {
        Range range("work");
        for (int i = 0; i < count; i++) chain.step();
    }
    chain.check();
}

int main(int argc, char **argv) {
    count = argc > 2 ? atoi(argv[2]) : 0;
    return run_mode(argc, argv, {
        {"arguments", arguments},
        {"shapes", shapes},
        {"attributes", attributes},
        {"cooperative", cooperative},
#ifdef __HIPCC__
        {"extensions", extensions},
#else
        {"cluster", cluster},
#endif
        {"refused", refused},
        {"many", many},
    });
}
