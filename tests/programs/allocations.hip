// Device memory from every allocator, and allocation inside a range.
#include "chain.h"

#include <set>

#ifdef __HIPCC__
#include <hsa/hsa_ext_amd.h>
#endif

// Zeroes `data`, changes it in place, and folds it into the chain.
void use(unsigned *data, size_t count, Chain &chain, hipStream_t stream = 0) {
    Words model(count);
    CHECK(hipMemsetAsync(data, 0, 4 * count, stream));
    scramble_both(data, model, stream);
    chain.absorb(data, model, stream);
}

void allocated_inside() {
    Chain before;
    roctxRangePushA("work");
    before.step();
    Chain inside;
    inside.step();
    inside.step();
    before.absorb(inside.acc, {inside.expected});
    roctxRangePop();
    before.check();
    inside.check();
}

// Each block is freed before the range ends, and the next takes its address.
void address_reuse() {
    Chain chain;
    std::set<unsigned *> addresses;
    {
        Range range("work");
        chain.step();
        for (size_t count : {1000, 900, 1000}) {
            unsigned *data;
            CHECK(hipMalloc((void **)&data, 4 * count));
            addresses.insert(data);
            use(data, count, chain);
            CHECK(hipFree(data));
        }
        chain.step();
    }
    EXPECT(addresses.size() < 3);
    chain.check();
}

void freed_inside() {
    Chain chain;
    unsigned *data = device_zeros(1000);
    {
        Range range("work");
        use(data, 1000, chain);
        CHECK(hipFree(data));
        chain.step();
    }
    chain.check();
}

// The state itself is in the pool, beside blocks that come and go.
void pool() {
    hipStream_t stream = new_stream();
    Chain chain;
    CHECK(hipMallocAsync((void **)&chain.acc, 4, stream));
    CHECK(hipMemsetAsync(chain.acc, 0, 4, stream));
    {
        Range range("work");
        chain.step(stream);
        for (int i = 0; i < 3; i++) {
            unsigned *data;
            CHECK(hipMallocAsync((void **)&data, 4000, stream));
            use(data, 1000, chain, stream);
            CHECK(hipFreeAsync(data, stream));
            // This gives the pool's free blocks back to the driver.
            if (i == 1) CHECK(hipStreamSynchronize(stream));
        }
    }
    chain.check();
}

// A reserved span of eight pages, none of them mapped at first.
struct Reservation {
    hipMemAllocationProp properties{};
    size_t page_bytes;
    hipDeviceptr_t base;

    Reservation() {
        CHECK(hipFree(nullptr));
        properties.type = hipMemAllocationTypePinned;
        properties.location.type = hipMemLocationTypeDevice;
        CHECK(hipMemGetAllocationGranularity(&page_bytes, &properties, hipMemAllocationGranularityMinimum));
        CHECK(hipMemAddressReserve(&base, 8 * page_bytes, 0, 0, 0));
    }

    unsigned *page(int index) const { return (unsigned *)((char *)base + index * page_bytes); }

    hipMemGenericAllocationHandle_t map_new(int index) {
        hipMemGenericAllocationHandle_t memory;
        CHECK(hipMemCreate(&memory, page_bytes, &properties, 0));
        map(index, memory);
        CHECK(hipMemset(page(index), 0, page_bytes));
        return memory;
    }

    void map(int index, hipMemGenericAllocationHandle_t memory) {
        hipMemAccessDesc access{properties.location, hipMemAccessFlagsProtReadWrite};
        CHECK(hipMemMap((hipDeviceptr_t)page(index), page_bytes, 0, memory, 0));
        CHECK(hipMemSetAccess((hipDeviceptr_t)page(index), page_bytes, &access, 1));
    }

    void unmap(int index) {
        CHECK(hipDeviceSynchronize());
        CHECK(hipMemUnmap((hipDeviceptr_t)page(index), page_bytes));
    }
};

// One kernel writes across two mappings. Another mapping lies beyond a hole.
void mapped_with_holes() {
    Reservation span;
    for (int index : {1, 2, 5}) span.map_new(index);
    Chain chain{span.page(5)};
    Words model(512);
    {
        Range range("work");
        chain.step();
        scramble_both(span.page(2) - 256, model);
        chain.absorb(span.page(2) - 256, model);
    }
    chain.check();
}

// The same memory at two addresses, and the steps use each in turn.
void aliased() {
    Reservation span;
    span.map(3, span.map_new(0));
    Chain chain;
    {
        Range range("work");
        for (int index : {0, 3, 0}) {
            chain.acc = span.page(index);
            chain.step();
        }
    }
    chain.check();
    EXPECT_EQ(fetch(span.page(3)), 18);
}

// As an expandable segment: it grows, shrinks, and has other memory mapped at an old address.
void remapped() {
    Reservation span;
    span.map_new(0);
    Chain chain{span.page(0)};
    {
        Range range("work");
        chain.step();
        for (int i = 0; i < 2; i++) {
            auto memory = span.map_new(1);
            use(span.page(1), 500, chain);
            span.unmap(1);
            CHECK(hipMemRelease(memory));
        }
        chain.step();
    }
    chain.check();
}

void many() {
    std::vector<unsigned *> blocks(2000);
    for (unsigned *&block : blocks) CHECK(hipMalloc((void **)&block, 256));
    for (size_t i = 0; i < blocks.size(); i += 2) CHECK(hipFree(blocks[i]));
    Chain chain;
    {
        Range range("work");
        for (size_t i : {1, 1001, 1999}) use(blocks[i], 64, chain);
    }
    chain.check();
}

// The destructor runs after the exit handlers of whatever started later.
void freed_at_exit() {
    static struct Owner {
        unsigned *memory = nullptr;
        ~Owner() { (void)hipFree(memory); }
    } owner;
    Chain chain;
    owner.memory = chain.acc;
    roctxRangePushA("work");
    chain.step();
    chain.step();
    chain.check();
}

void device_reset() {
    Range range("work");
    for (int i = 0; i < 2; i++) {
        Chain chain;
        chain.step();
        chain.check();
        CHECK(hipDeviceReset());
    }
}

#ifdef __HIPCC__
void fine_grained() {
    Chain chain;
    CHECK(hipExtMallocWithFlags((void **)&chain.acc, 4096, hipDeviceMallocFinegrained));
    CHECK(hipMemset(chain.acc, 0, 4));
    {
        Range range("work");
        for (int i = 0; i < 3; i++) chain.step();
    }
    chain.check();
}

// Straight from HSA, with the flag that some runtimes put on their pools of kernel arguments.
void executable() {
    hsa_amd_pointer_info_t info{sizeof info};
    CHECK(hsa_amd_pointer_info(device_zeros(), &info, nullptr, nullptr, nullptr));
    hsa_amd_memory_pool_t pool;
    auto first = [](hsa_amd_memory_pool_t found, void *pool) {
        *(hsa_amd_memory_pool_t *)pool = found;
        return HSA_STATUS_INFO_BREAK;
    };
    EXPECT_EQ(hsa_amd_agent_iterate_memory_pools(info.agentOwner, first, &pool), HSA_STATUS_INFO_BREAK);
    unsigned *memory;
    CHECK(hsa_amd_memory_pool_allocate(pool, 4096, HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG, (void **)&memory));
    CHECK(hsa_amd_memory_fill(memory, 0, 1));
    Chain chain{memory}, reader;
    {
        Range range("work");
        for (int i = 0; i < 3; i++) chain.step();
    }
    // HIP does not know this memory, so a kernel reads it.
    reader.absorb(memory, {18});
    reader.check();
}
#endif

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"allocated-inside", allocated_inside},
        {"address-reuse", address_reuse},
        {"freed-inside", freed_inside},
        {"pool", pool},
        {"mapped-with-holes", mapped_with_holes},
        {"aliased", aliased},
        {"remapped", remapped},
        {"many", many},
        {"freed-at-exit", freed_at_exit},
        {"device-reset", device_reset},
#ifdef __HIPCC__
        {"fine-grained", fine_grained},
        {"executable", executable},
#endif
    });
}
