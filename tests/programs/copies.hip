// Copies and memsets inside a range. A kernel absorbs what each one wrote, so a pass that misses one,
// or gives it other bytes, diverges.
#include "chain.h"

#include <algorithm>

// The runtimes copy each of these sizes in a different way.
constexpr size_t sizes[] = {1, 1 << 10, 1 << 16, (1 << 19) + 3};
constexpr size_t largest = sizes[3];

unsigned *pinned_words(size_t count) {
    unsigned *memory;
    CHECK(hipHostMalloc((void **)&memory, 4 * count, hipHostMallocDefault));
    return memory;
}

// The program reuses the source as soon as it may.
void upload_from(unsigned *source) {
    Chain chain;
    unsigned *data = device_zeros(largest);
    hipStream_t stream = new_stream();
    Words model;
    {
        Range range("work");
        chain.step(stream);
        for (size_t count : sizes) {
            model = pattern(count, count);
            std::copy(model.begin(), model.end(), source);
            CHECK(hipMemcpyAsync(data, source, 4 * count, hipMemcpyHostToDevice, stream));
            chain.absorb(data, model, stream);
            CHECK(hipStreamSynchronize(stream));
            std::fill_n(source, count, 0xdead);
        }
    }
    chain.check();
    expect_words(data, model);
}

// The program overwrites what it got. A download that is repeated would undo that.
void download_to(unsigned *target) {
    unsigned *data = device_zeros(largest);
    hipStream_t stream = new_stream();
    Words model(largest);
    {
        Range range("work");
        scramble_both(data, model, stream);
        for (size_t count : sizes) {
            CHECK(hipMemcpyAsync(target, data, 4 * count, hipMemcpyDeviceToHost, stream));
            CHECK(hipStreamSynchronize(stream));
            EXPECT(std::equal(target, target + count, model.begin()));
            std::fill_n(target, count, 0xdead);
        }
        scramble_both(data, model, stream);
    }
    EXPECT_EQ(std::count(target, target + largest, 0xdeadu), largest);
    expect_words(data, model);
}

// The length differs from run to run, as it can with atomics. Past it, the list holds null pointers.
__global__ void make_list(unsigned **list, unsigned *length, unsigned *word, unsigned most) {
    if (threadIdx.x > 0) return;
    *length = 1 + (unsigned long long)clock64() * 0x9e3779b97f4a7c15 / 65521 % most;
    for (unsigned i = 0; i < most; i++) list[i] = i < *length ? word : nullptr;
}

__global__ void follow(unsigned **list) { atomicAdd(list[threadIdx.x], 1); }

void sized_by_a_download() {
    constexpr unsigned most = 64;
    unsigned **list = device_zeros<unsigned *>(most), *length = device_zeros(), *word = device_zeros(), total = 0;
    {
        Range range("work");
        for (int i = 0; i < 8; i++) {
            make_list<<<1, 64>>>(list, length, word, most);
            unsigned found = fetch(length);
            follow<<<1, found>>>(list);
            total += found;
        }
    }
    EXPECT_EQ(fetch(word), total);
}

// A memset is part of a range's one row, whichever side of the kernel it is on.
void memset_first_or_last() {
    Chain chain;
    unsigned *data = device_zeros(1 << 16);
    for (bool is_first : {true, false}) {
        Range range("work");
        if (is_first) CHECK(hipMemsetAsync(data, 1, 4 << 16, 0));
        chain.step();
        if (!is_first) CHECK(hipMemsetAsync(data, 2, 4 << 16, 0));
    }
    chain.check();
}

// Down, changed by the host, and up again through one buffer.
void host_reduces() {
    Chain chain;
    unsigned *host = pinned_words(1);
    {
        Range range("work");
        for (int i = 0; i < 3; i++) {
            chain.step();
            CHECK(hipMemcpy(host, chain.acc, 4, hipMemcpyDeviceToHost));
            *host += 100;
            chain.expected += 100;
            CHECK(hipMemcpy(chain.acc, host, 4, hipMemcpyHostToDevice));
        }
        chain.step();
        *host = 7;
    }
    EXPECT_EQ(*host, 7);
    chain.check();
}

// When the upload is submitted, the download that fills its source may not have run.
void queued_round_trip() {
    Chain chain;
    Words model(1 << 16);
    unsigned *data = device_zeros(model.size()), *copy = device_zeros(model.size()), *host = pinned_words(model.size());
    hipStream_t stream = new_stream();
    {
        Range range("work");
        scramble_both(data, model, stream);
        CHECK(hipMemcpyAsync(host, data, 4 * model.size(), hipMemcpyDeviceToHost, stream));
        CHECK(hipMemcpyAsync(copy, host, 4 * model.size(), hipMemcpyHostToDevice, stream));
        chain.absorb(copy, model, stream);
    }
    chain.check();
}

// The snapshot must wait for a copy that began before the range.
void in_flight_at_start() {
    Chain chain;
    Words model = pattern(1 << 20, 1);
    unsigned *data = device_zeros(model.size()), *host = pinned_words(model.size());
    std::copy(model.begin(), model.end(), host);
    hipStream_t stream = new_stream(), copier = new_stream();
    chain.step(stream);
    CHECK(hipMemcpyAsync(data, host, 4 * model.size(), hipMemcpyHostToDevice, copier));
    {
        Range range("work");
        chain.step(stream);
    }
    chain.check();
    expect_words(data, model);
}

__attribute__((noinline)) void upload_from_frame(unsigned *data, const Words &model) {
    unsigned frame[256];
    std::copy(model.begin(), model.end(), frame);
    CHECK(hipMemcpyAsync(data, frame, sizeof frame, hipMemcpyHostToDevice, 0));
    CHECK(hipStreamSynchronize(0));
    explicit_bzero(frame, sizeof frame);
}

void from_the_stack() {
    Chain chain;
    unsigned *data = device_zeros(256);
    {
        Range range("work");
        chain.step();
        for (unsigned seed : {1, 2}) {
            upload_from_frame(data, pattern(256, seed));
            chain.absorb(data, pattern(256, seed));
        }
    }
    chain.check();
}

void on_device() {
    Chain chain;
    Words model(5000), copied(5000);
    unsigned *data = device_zeros(model.size()), *copy = device_zeros(model.size());
    {
        Range range("work");
        scramble_both(data, model);
        CHECK(hipMemcpy(copy + 7, data + 100, 4 * 4000, hipMemcpyDeviceToDevice));
        std::copy_n(&model[100], 4000, &copied[7]);
        CHECK(hipMemsetAsync((char *)copy + 33, 0x5a, 1001));
        memset((char *)copied.data() + 33, 0x5a, 1001);
        CHECK(hipMemset(data, 0, 4 * model.size()));
        chain.absorb(copy, copied);
    }
    chain.check();
    expect_words(data, Words(model.size()));
}

// Rows of 20 words, 32 apart on the device and 25 apart on the host. The gaps must keep their values.
void pitched() {
    constexpr size_t width = 20, rows = 12, pitch = 32, host_pitch = 25;
    Chain chain;
    Words model(pitch * rows), copied(pitch * rows), source = pattern(host_pitch * rows, 1), got(host_pitch * rows);
    unsigned *data = device_zeros(model.size()), *copy = device_zeros(model.size());
    {
        Range range("work");
        scramble_both(data, model);
        CHECK(hipMemcpy2D(data, 4 * pitch, source.data(), 4 * host_pitch, 4 * width, rows, hipMemcpyHostToDevice));
        CHECK(hipMemset2D(data + 1, 4 * pitch, 0xff, 8, rows));
        CHECK(hipMemcpy2D(copy, 4 * pitch, data, 4 * pitch, 4 * width, rows, hipMemcpyDeviceToDevice));
        for (size_t row = 0; row < rows; row++) {
            std::copy_n(&source[row * host_pitch], width, &model[row * pitch]);
            std::fill_n(&model[row * pitch + 1], 2, ~0u);
            std::copy_n(&model[row * pitch], width, &copied[row * pitch]);
        }
        chain.absorb(data, model);
        chain.absorb(copy, copied);
        CHECK(hipMemcpy2D(got.data(), 4 * host_pitch, copy, 4 * pitch, 4 * width, rows, hipMemcpyDeviceToHost));
        EXPECT_EQ(got[host_pitch * 11 + 19], source[host_pitch * 11 + 19]);
        std::fill(got.begin(), got.end(), 0);
    }
    EXPECT(got == Words(got.size()));
    chain.check();
}

// A box of 4 x 3 x 2 words goes into a corner of one of 16 x 5 x 3.
void three_dimensions() {
    Chain chain;
    Words model(16 * 5 * 3), source = pattern(4 * 3 * 2, 1);
    unsigned *data = device_zeros(model.size());
    hipMemcpy3DParms copy{};
    copy.srcPtr = make_hipPitchedPtr(source.data(), 4 * 4, 4, 3);
    copy.dstPtr = make_hipPitchedPtr(data, 4 * 16, 16, 5);
    copy.extent = make_hipExtent(4 * 4, 3, 2);
    copy.kind = hipMemcpyHostToDevice;
    {
        Range range("work");
        scramble_both(data, model);
        CHECK(hipMemcpy3D(&copy));
        for (size_t i = 0; i < source.size(); i++) model[i / 12 * 80 + i / 4 % 3 * 16 + i % 4] = source[i];
        chain.absorb(data, model);
    }
    chain.check();
}

struct Functor {
    unsigned padding[200], k;
};

__constant__ Functor functor;
__device__ unsigned total;

__global__ void apply_functor() {
    if (threadIdx.x == 0) total = 3 * total + functor.k;
}

// As Kokkos launches a large functor: through constant memory.
void symbols() {
    unsigned found;
    {
        Range range("work");
        for (unsigned k = 1; k <= 3; k++) {
            Functor next{{}, k};
            CHECK(hipMemcpyToSymbol(functor, &next, sizeof next));
            apply_functor<<<1, 64>>>();
            CHECK(hipMemcpyFromSymbol(&found, total, 4));
        }
        EXPECT_EQ(found, 18);
    }
    CHECK(hipMemcpyFromSymbol(&found, total, 4));
    EXPECT_EQ(found, 18);
}

#ifndef __HIPCC__
// One call that copies up, across and down.
void batched() {
    Chain chain;
    Words model(256), uploaded = pattern(256, 1);
    unsigned *data = device_zeros(256), *up = device_zeros(256), *across = device_zeros(256), *host = pinned_words(512);
    std::copy(uploaded.begin(), uploaded.end(), host);
    void *to[] = {up, across, host + 256};
    const void *from[] = {host, data, data};
    size_t bytes[] = {1024, 1024, 1024}, first = 0;
    cudaMemcpyAttributes attributes{};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    hipStream_t stream = new_stream();
    {
        Range range("work");
        scramble_both(data, model, stream);
        CHECK(cudaMemcpyBatchAsync(to, from, bytes, 3, &attributes, &first, 1, stream));
        chain.absorb(up, uploaded, stream);
        chain.absorb(across, model, stream);
        CHECK(hipStreamSynchronize(stream));
        EXPECT(std::equal(model.begin(), model.end(), host + 256));
        std::fill_n(host, 512, 0xdead);
    }
    EXPECT_EQ(std::count(host, host + 512, 0xdeadu), 512);
    chain.check();
}
#endif

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"upload", [] { upload_from(Words(largest).data()); }},
        {"upload-pinned", [] { upload_from(pinned_words(largest)); }},
        {"download", [] { download_to(Words(largest).data()); }},
        {"download-pinned", [] { download_to(pinned_words(largest)); }},
        {"sized-by-a-download", sized_by_a_download},
        {"memset-first-or-last", memset_first_or_last},
        {"host-reduces", host_reduces},
        {"queued-round-trip", queued_round_trip},
        {"in-flight-at-start", in_flight_at_start},
        {"from-the-stack", from_the_stack},
        {"on-device", on_device},
        {"pitched", pitched},
        {"three-dimensions", three_dimensions},
        {"symbols", symbols},
#ifndef __HIPCC__
        {"batched", batched},
#endif
    });
}
