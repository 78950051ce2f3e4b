// Work whose replay depends on how HIP itself does things.
#include "chain.h"

#include <atomic>
#include <cassert>
#include <dlfcn.h>
#include <thread>

__global__ void set_through(unsigned **pointer, unsigned value) {
    if (threadIdx.x == 0) **pointer = value;
}

// A fiftieth of a second, at the 100 MHz of AMD's clock.
__global__ void linger() {
    for (long long start = wall_clock64(); wall_clock64() - start < 2000000;) {}
}

__global__ void step_through(unsigned **pointer, unsigned k) {
    if (threadIdx.x == 0) **pointer = 3 * **pointer + k;
}

// The memory is never copied, filled or passed to a kernel before the range, so only HIP knows whose it is.
template <class Allocate> void steps_on_unseen_memory(Allocate allocate) {
    unsigned *acc, **pointer = device_zeros<unsigned *>();
    hipStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    hipGraphExec_t graph = capture(streams[0], [&] { step_through<<<1, 64, 0, streams[0]>>>(pointer, 3); });
    std::thread([&] { CHECK(allocate((void **)&acc, sizeof *acc)); }).join();
    CHECK(hipMemcpy(pointer, &acc, sizeof acc, hipMemcpyHostToDevice));
    set_through<<<1, 64>>>(pointer, 0);
    CHECK(hipDeviceSynchronize());
    {
        Range range("work");
        for (unsigned k : {1, 2}) {
            step_through<<<1, 64, 0, streams[k]>>>(pointer, k);
            CHECK(hipPeekAtLastError());
            CHECK(hipDeviceSynchronize());
        }
        CHECK(hipGraphLaunch(graph, streams[0]));
    }
    EXPECT_EQ(fetch(acc), 18);
}

template <class Function> Function *from_hip(const char *name) {
    return (Function *)dlsym(dlopen("libamdhip64.so.6", RTLD_LAZY | RTLD_NOLOAD), name);
}

void by_dlsym() { steps_on_unseen_memory(from_hip<hipError_t(void **, size_t)>("hipMalloc")); }

void pinned_by_dlsym() {
    auto allocate = from_hip<hipError_t(void **, size_t, unsigned)>("hipHostMalloc");
    steps_on_unseen_memory([&](void **memory, size_t bytes) { return allocate(memory, bytes, 0); });
}

void registered_by_dlsym() {
    auto pin = from_hip<hipError_t(void *, size_t, unsigned)>("hipHostRegister");
    steps_on_unseen_memory([&](void **memory, size_t) {
        void *page = aligned_alloc(4096, 4096);
        CHECK(pin(page, 4096, hipHostRegisterMapped));
        return hipHostGetDevicePointer(memory, page, 0);
    });
}

// A fill's pattern lies in the stream's kernarg pool, which each synchronisation starts over.
void fill_patterns() {
    Chain chain;
    unsigned *data = device_zeros(64);
    hipStream_t stream = new_stream();
    {
        Range range("work");
        chain.step(stream);
        for (unsigned value : {0x01020304u, 0xfffefdfcu, 5u}) {
            CHECK(hipMemsetD32Async(data, value, 64, stream));
            chain.absorb(data, Words(64, value), stream);
            CHECK(hipStreamSynchronize(stream));
        }
    }
    chain.check();
}

__global__ void step_by_queue_type(unsigned *acc) {
    if (threadIdx.x == 0) *acc = 3 * *acc + 1 + *(const unsigned *)__builtin_amdgcn_queue_ptr();
}

// A stream with a mask has a hardware queue of its own, which is gone before the replay.
void queue_destroyed() {
    Chain chain;
    hipStream_t stream;
    uint32_t mask = 3;
    CHECK(hipExtStreamCreateWithCUMask(&stream, 1, &mask));
    {
        Range range("work");
        step_by_queue_type<<<1, 64, 0, stream>>>(chain.acc);
        chain.expect_step(1);
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipStreamDestroy(stream));
    }
    chain.check();
}

void access_changes() {
    constexpr size_t bytes = 2 << 20;
    Chain chain;
    Words model(64, 0);
    unsigned *data;
    hipMemAllocationProp properties{};
    hipMemGenericAllocationHandle_t handle;
    properties.type = hipMemAllocationTypePinned;
    properties.location.type = hipMemLocationTypeDevice;
    CHECK(hipMemCreate(&handle, bytes, &properties, 0));
    CHECK(hipMemAddressReserve((void **)&data, bytes, 0, nullptr, 0));
    CHECK(hipMemMap(data, bytes, 0, handle, 0));
    auto allow = [&](hipMemAccessFlags flags) {
        hipMemAccessDesc access{properties.location, flags};
        CHECK(hipDeviceSynchronize());
        CHECK(hipMemSetAccess(data, bytes, &access, 1));
    };
    {
        Range range("work");
        chain.step();
        allow(hipMemAccessFlagsProtReadWrite);
        CHECK(hipMemset(data, 0, 4 * model.size()));
        scramble_both(data, model);
        allow(hipMemAccessFlagsProtRead);
        chain.absorb(data, model);
        CHECK(hipDeviceSynchronize());
        CHECK(hipMemUnmap(data, bytes));
        chain.step();
    }
    chain.check();
}

__global__ void checked_step(unsigned *acc) {
    assert(*acc < 1000);
    if (threadIdx.x == 0) *acc = 3 * *acc + 1;
}

// An assertion would print, so its kernel is given a pinned buffer, which another thread rules out.
void asserts() {
    Chain chain;
    std::thread(pause).detach();
    {
        Range range("work");
        checked_step<<<1, 64>>>(chain.acc);
        chain.expect_step(1);
    }
    chain.check();
}

// Each GPU has an address of its own for registered pages, and only the second can reach its own memory.
void out_of_reach() {
    Chain chain;
    unsigned *page = (unsigned *)calloc(4096, 1), *registered, *elsewhere;
    CHECK(hipHostRegister(page, 4096, hipHostRegisterMapped));
    CHECK(hipHostGetDevicePointer((void **)&registered, page, 0));
    CHECK(hipSetDevice(1));
    CHECK(hipExtMallocWithFlags((void **)&elsewhere, 4096, hipDeviceMallocFinegrained));
    CHECK(hipSetDevice(0));
    {
        Range range("work");
        chain.step();
        step<<<1, 64>>>(registered, 1);
    }
    chain.check();
    EXPECT_EQ(*page, 1);
}

// New streams and graphs get kernarg pools in device memory, and write them, while others replay.
void pools_made_meanwhile() {
    Chain chain, other;
    std::atomic<bool> done{false};
    std::thread maker([&] {
        while (!done) {
            hipStream_t stream = new_stream();
            other.step(stream);
            hipGraphExec_t graph = capture(stream, [&] { other.step(stream); });
            CHECK(hipGraphLaunch(graph, stream));
            CHECK(hipStreamSynchronize(stream));
            CHECK(hipGraphExecDestroy(graph));
            CHECK(hipStreamDestroy(stream));
        }
    });
    hipStream_t stream = new_stream();
    for (int i = 0; i < 10; i++) {
        Range range("work");
        chain.step(stream);
    }
    done = true;
    maker.join();
    chain.check();
    other.check();
}

// HIP 6.3 ends each launch with a callback of its own. The last one frees the graph's argument pool.
void graph_loop() {
    Chain chain;
    hipStream_t stream = new_stream();
    hipGraph_t inner, outer;
    hipGraphNode_t node;
    hipGraphExec_t graph;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    step<<<1, 64, 0, stream>>>(chain.acc, 1);
    CHECK(hipStreamEndCapture(stream, &inner));
    CHECK(hipGraphCreate(&outer, 0));
    CHECK(hipGraphAddChildGraphNode(&node, outer, nullptr, 0, inner));
    CHECK(hipGraphInstantiate(&graph, outer, nullptr, nullptr, 0));
    {
        Range range("work");
        for (int launch = 0; launch < 3; launch++) {
            if (launch == 2) linger<<<1, 64, 0, stream>>>();
            CHECK(hipGraphLaunch(graph, stream));
            chain.expect_step(1);
        }
        CHECK(hipGraphExecDestroy(graph));
    }
    chain.check();
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"by-dlsym", by_dlsym},
        {"pinned-by-dlsym", pinned_by_dlsym},
        {"registered-by-dlsym", registered_by_dlsym},
        {"fill-patterns", fill_patterns},
        {"queue-destroyed", queue_destroyed},
        {"access-changes", access_changes},
        {"graph-loop", graph_loop},
        {"asserts", asserts},
        {"out-of-reach", out_of_reach},
        {"pools-made-meanwhile", pools_made_meanwhile},
    });
}
