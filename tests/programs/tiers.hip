// Seeded random allocations and writes, with a full copy of every allocation kept on the host.
// Each kernel checks the words that it reads against that copy's checksum, and so does each pass:
// one that starts from other bytes than the live run did counts a surprise, and diverges.
// usage: tiers SEED
#include "chain.h"

#include <random>

struct Write {
    size_t first, count, stride;
    unsigned k, sum_before;
};

__device__ void apply(unsigned *words, Write write, unsigned *surprises) {
    __shared__ unsigned sum;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    for (size_t i = threadIdx.x; i < write.count; i += blockDim.x) {
        unsigned &word = words[write.first + i * write.stride];
        atomicAdd(&sum, word * (2 * (unsigned)i + 1));
        word = 3 * word + write.k;
    }
    __syncthreads();
    if (threadIdx.x == 0 && sum != write.sum_before) *surprises += 1;
}

__global__ void named(unsigned *words, Write write, unsigned *surprises) { apply(words, write, surprises); }
__global__ void hidden(unsigned **place, Write write, unsigned *surprises) { apply(*place, write, surprises); }

std::mt19937 random_bits;

size_t below(size_t limit) { return random_bits() % limit; }

struct Buffer {
    Words copy;
    unsigned *words;

    // From one word to 2 MiB, seldom a whole number of chunks. Some are all zeros.
    explicit Buffer(size_t count = 1 + below(size_t{1} << (1 + below(19))))
        : copy(count < (1 << 19) && below(4) == 0 ? Words(count) : pattern(count, random_bits())), words(device_zeros(count)) {
        CHECK(hipMemcpy(words, copy.data(), 4 * count, hipMemcpyHostToDevice));
    }

    Write plan(size_t most_words) {
        Write write{below(copy.size()), 0, 1 + below(3000), (unsigned)random_bits(), 0};
        write.count = 1 + below(std::min(most_words, copy.size() - write.first)) / write.stride;
        for (size_t i = 0; i < write.count; i++) {
            unsigned &word = copy[write.first + i * write.stride];
            write.sum_before += word * (2 * (unsigned)i + 1);
            word = 3 * word + write.k;
        }
        return write;
    }
};

int main(int argc, char **argv) {
    EXPECT_EQ(argc, 2);
    random_bits.seed(atoi(argv[1]));
    std::vector<Buffer> buffers(6);
    // Together these are more than any of the budgets.
    for (int large = 0; large < 4; large++) buffers.emplace_back((1 << 20) + below(1 << 16));
    unsigned *surprises = device_zeros(), **place = device_zeros<unsigned *>();
    int launches = 0;
    for (int round = 0; round < 4; round++) {
        {
            Range range("round");
            for (size_t step = 0, steps = 2 + below(5); step < steps; step++) {
                Buffer &buffer = buffers[below(buffers.size())], &other = buffers[below(buffers.size())];
                size_t first = below(buffer.copy.size()), count = 1 + below(buffer.copy.size() - first);
                switch (step == 0 ? 0 : below(5)) {
                case 0:
                    named<<<1, 64>>>(buffer.words, buffer.plan(SIZE_MAX), surprises), launches++;
                    break;
                case 1:
                    // No argument warns of this write, so it stays within what parity can always rebuild.
                    CHECK(hipMemcpy(place, &buffer.words, sizeof buffer.words, hipMemcpyHostToDevice));
                    hidden<<<1, 64>>>(place, buffer.plan(1 << 15), surprises), launches++;
                    break;
                case 2:
                    CHECK(hipMemsetAsync(buffer.words + first, 0, 4 * count, 0));
                    std::fill_n(&buffer.copy[first], count, 0);
                    break;
                case 3:
                    if (&other == &buffer) break;
                    count = std::min(count, other.copy.size());
                    CHECK(hipMemcpyAsync(buffer.words + first, other.words, 4 * count, hipMemcpyDeviceToDevice, 0));
                    std::copy_n(other.copy.begin(), count, &buffer.copy[first]);
                    break;
                default:
                    buffers.emplace_back();
                }
            }
        }
        for (const Buffer &buffer : buffers) expect_words(buffer.words, buffer.copy);
        EXPECT_EQ(fetch(surprises), 0);
        // What the snapshot kept of these is now out of date, or gone.
        Buffer &changed = buffers[below(buffers.size())], &replaced = buffers[below(6)];
        named<<<1, 64>>>(changed.words, changed.plan(SIZE_MAX), surprises);
        CHECK(hipFree(replaced.words));
        replaced = Buffer();
    }
    printf("launches %d\n", launches);
    return pass();
}
