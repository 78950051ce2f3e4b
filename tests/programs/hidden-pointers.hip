// Work adds 1 to a word of pinned or managed memory, by routes that no argument shows plainly.
// Each route has a range and memory of its own.
// usage: hidden-pointers pinned|managed alone|with-thread [ROUTE]
#include "chain.h"

#include <atomic>
#include <string>
#include <thread>

struct __attribute__((packed)) Packed {
    char before;
    unsigned *word;
};

__device__ unsigned *in_variable;

__global__ void store(unsigned **place, unsigned *word) { *place = word; }
__global__ void through(unsigned **place) { **place += 1; }
__global__ void through_packed(Packed packed) { *packed.word += 1; }
__global__ void through_variable() { *in_variable += 1; }
__global__ void through_halves(unsigned high, unsigned, unsigned low) { *(unsigned *)((uint64_t)high << 32 | low) += 1; }
__global__ void back_from_end(unsigned *end, unsigned words) { *(end - words) += 1; }

constexpr unsigned words = 1024;
bool managed;

template <class T> T *allocate() {
    T *memory;
    CHECK(managed ? hipMallocManaged((void **)&memory, 4 * words) : hipHostMalloc((void **)&memory, 4 * words, 0));
    memset(memory, 0, 4 * words);
    return memory;
}

void release(void *memory) { CHECK(managed ? hipFree(memory) : hipHostFree(memory)); }

struct Route {
    const char *name;
    // `scratch` is zeroed device memory.
    void (*add_one)(unsigned *word, unsigned **scratch);
};

const Route routes[] = {
    {"packed", [](unsigned *word, unsigned **) { through_packed<<<1, 1>>>({0, word}); }},
    {"halves", [](unsigned *word, unsigned **) { through_halves<<<1, 1>>>((uint64_t)word >> 32, 7, (uint64_t)word); }},
    {"end", [](unsigned *word, unsigned **) { back_from_end<<<1, 1>>>(word + words, words); }},
    {"uploaded", [](unsigned *word, unsigned **scratch) {
         CHECK(hipMemcpy(scratch, &word, sizeof word, hipMemcpyHostToDevice));
         through<<<1, 1>>>(scratch);
     }},
    {"stored", [](unsigned *word, unsigned **scratch) {
         store<<<1, 1>>>(scratch, word);
         through<<<1, 1>>>(scratch);
     }},
    {"variable", [](unsigned *word, unsigned **) {
         CHECK(hipMemcpyToSymbol(in_variable, &word, sizeof word));
         through_variable<<<1, 1>>>();
         word = nullptr;
         CHECK(hipMemcpyToSymbol(in_variable, &word, sizeof word));
     }},
    {"host-table", [](unsigned *word, unsigned **) {
         unsigned **table = allocate<unsigned *>();
         *table = word;
         through<<<1, 1>>>(table);
         CHECK(hipDeviceSynchronize());
         release(table);
     }},
    {"copied", [](unsigned *word, unsigned **scratch) {
         step<<<1, 1>>>((unsigned *)scratch, 1);
         CHECK(hipMemcpyAsync(word, scratch, 4, hipMemcpyDefault, 0));
     }},
};

void take(const Route &route, bool with_thread) {
    Chain chain;
    unsigned *word = allocate<unsigned>(), **scratch = device_zeros<unsigned *>();
    volatile unsigned *seen = word;
    std::atomic<bool> stop{false};
    std::thread counter;
    if (with_thread) {
        counter = std::thread([&] {
            for (unsigned count = 0, highest = 0; !stop; usleep(50)) {
                unsigned now = seen[0];
                if (seen[1] != count || now < highest) FAIL("%s: a write was undone", route.name);
                seen[1] = ++count, highest = now;
            }
        });
    }
    {
        Range range(route.name);
        chain.step();
        route.add_one(word, scratch);
        CHECK(hipDeviceSynchronize());
        if (seen[0] != 1) FAIL("%s: the word is %u in the range", route.name, seen[0]);
        seen[0] = 10;
        chain.step();
    }
    stop = true;
    if (with_thread) counter.join();
    if (seen[0] != 10) FAIL("%s: the word is %u after the range", route.name, seen[0]);
    chain.check();
    CHECK(hipFree(scratch));
    release(word);
}

int main(int argc, char **argv) {
    std::vector<std::string> arguments(argv, argv + argc);
    managed = arguments.at(1) == "managed";
    for (const Route &route : routes) {
        if (argc < 4 || arguments[3] == route.name) take(route, arguments.at(2) == "with-thread");
    }
    return pass();
}
