// The software GPU's driver, as the real runtimes see it.
#include "test.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <vector>

constexpr size_t MIB = 1 << 20;

__global__ void add(unsigned *value, unsigned amount) { *value += amount; }

__global__ void wait_for(unsigned *flag) {
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) {}
}

__global__ void insist(bool condition) { assert(condition); }

#ifdef LIBRARY
// Runs while the dynamic loader holds its lock.
__attribute__((constructor)) static void fill() {
    unsigned *value = device_zeros();
    CHECK(hipMemset(value, 1, sizeof *value));
    EXPECT_EQ(fetch(value), 0x01010101);
}
#endif

static size_t free_bytes() {
    size_t free, total;
    CHECK(hipMemGetInfo(&free, &total));
    return free;
}

static void expect_child_passed() {
    int status;
    EXPECT(wait(&status) > 0);
    EXPECT_EQ(status, 0);
}

// The runtime ends the program in here.
static void touch(void *address) {
    printf("touching %p\n", address);
    fflush(stdout);
    add<<<1, 1>>>((unsigned *)address, 1);
    CHECK(hipDeviceSynchronize());
}

static void describe() {
    int count;
    CHECK(hipGetDeviceCount(&count));
    for (int device = 0; device < count; device++) {
        hipDeviceProp_t p;
        CHECK(hipGetDeviceProperties(&p, device));
        printf("device %d: %s, %d CUs, %zu MiB, large BAR %d\n", device, p.name, p.multiProcessorCount,
               p.totalGlobalMem / MIB, p.isLargeBar);
    }
}

static void exhaust() {
    device_zeros();
    size_t before = free_bytes();
    std::vector<void *> blocks;
    hipError_t status;
    for (void *block; (status = hipMalloc(&block, 4 * MIB)) == hipSuccess;) blocks.push_back(block);
    EXPECT_EQ(status, hipErrorOutOfMemory);
    EXPECT_EQ(blocks.size(), before / (4 * MIB));
    for (void *block : blocks) CHECK(hipFree(block));
    EXPECT_EQ(free_bytes(), before);
}

static void freed() {
    char *block = device_zeros<char>(4 * MIB);
    CHECK(hipFree(block));
    touch(block);
}

static void peer(bool enable) {
    unsigned *value = device_zeros(MIB);
    CHECK(hipSetDevice(1));
    if (enable) CHECK(hipDeviceEnablePeerAccess(0, 0));
    touch(value);
    EXPECT_EQ(fetch(value), 1);
}

// One buffer, mapped before and after a hole.
static void aliases(bool touch_hole) {
    constexpr size_t SIZE = 2 * MIB;
    hipMemAllocationProp properties = {};
    properties.type = hipMemAllocationTypePinned;
    properties.location.type = hipMemLocationTypeDevice;
    hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
    hipMemGenericAllocationHandle_t buffer;
    char *base;
    CHECK(hipMemCreate(&buffer, SIZE, &properties, 0));
    CHECK(hipMemAddressReserve((void **)&base, 3 * SIZE, 0, nullptr, 0));
    for (char *view : {base, base + 2 * SIZE}) {
        CHECK(hipMemMap(view, SIZE, 0, buffer, 0));
        CHECK(hipMemSetAccess(view, SIZE, &access, 1));
        add<<<1, 1>>>((unsigned *)view, 3);
    }
    EXPECT_EQ(fetch((unsigned *)base), 6);
    if (touch_hole) touch(base + SIZE);
    size_t before = free_bytes();
    for (char *view : {base, base + 2 * SIZE}) CHECK(hipMemUnmap(view, SIZE));
    CHECK(hipMemRelease(buffer));
    EXPECT_EQ(free_bytes(), before + SIZE);
}

static void share() {
    int channel[2];
    hipIpcMemHandle_t handle;
    unsigned *value;
    EXPECT_EQ(pipe(channel), 0);
    if (fork() == 0) {
        EXPECT_EQ(read(channel[0], &handle, sizeof handle), sizeof handle);
        CHECK(hipIpcOpenMemHandle((void **)&value, handle, hipIpcMemLazyEnablePeerAccess));
        add<<<1, 1>>>(value, 40);
        EXPECT_EQ(fetch(value), 42);
        CHECK(hipIpcCloseMemHandle(value));
        exit(0);
    }
    value = device_zeros();
    add<<<1, 1>>>(value, 2);
    CHECK(hipDeviceSynchronize());
    CHECK(hipIpcGetMemHandle(&handle, value));
    EXPECT_EQ(write(channel[1], &handle, sizeof handle), sizeof handle);
    expect_child_passed();
    EXPECT_EQ(fetch(value), 42);
}

static void overlap() {
    unsigned *flag = device_zeros();
    hipStream_t waiter = new_stream(), setter = new_stream();
    wait_for<<<1, 1, 0, waiter>>>(flag);
    add<<<1, 1, 0, setter>>>(flag, 1);
    EXPECT_EQ(fetch(flag), 1);
}

static void failed_assertion() {
    insist<<<1, 1>>>(false);
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char **argv) {
    return run_mode(argc, argv,
                    {{"describe", describe},
                     {"exhaust", exhaust},
                     {"freed", freed},
                     {"peer", [] { peer(true); }},
                     {"stranger", [] { peer(false); }},
                     {"aliases", [] { aliases(false); }},
                     {"hole", [] { aliases(true); }},
                     {"share", share},
                     {"overlap", overlap},
                     {"assertion", failed_assertion},
                     {"constructor", [] { EXPECT(dlopen(getenv("LIBRARY"), RTLD_NOW)); }}});
}
