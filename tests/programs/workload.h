// Random GPU work that a seed decides, with a host model of what it must leave in memory.
//
// Each buffer belongs to one stream at a time, and is handed to another by an event or a host wait. So
// the work has no races, and the model can do each operation when it is submitted.
#pragma once

#include "test.h"

#include <algorithm>
#include <deque>
#include <random>
#include <vector>

using Words = std::vector<unsigned>;

__host__ __device__ inline unsigned mixed(unsigned old, unsigned other, unsigned k) {
    return old * 3 + (other ^ other >> 7) + k;
}

__global__ void mix(unsigned *to, const unsigned *from, unsigned count, unsigned k) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) to[i] = mixed(to[i], from[i], k);
}

// Writes where no argument points.
__global__ void mix_indirect(unsigned *const *base, unsigned offset, const unsigned *from, unsigned count, unsigned k) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, *to = *base + offset;
    if (i < count) to[i] = mixed(to[i], from[i], k);
}

class Workload {
public:
    // Kernels launched so far, those of graphs included.
    size_t launches = 0;

    // A capture can be broken by other threads' calls, so only a program with one thread may use it.
    Workload(unsigned seed, int stream_count, bool may_capture) : seed(seed), random(seed), may_capture(may_capture) {
        for (int i = 0; i < stream_count; i++) streams.push_back(new_stream());
        CHECK(hipEventCreateWithFlags(&event, hipEventDisableTiming));
        CHECK(hipMalloc((void **)&table, buffer_count * sizeof *table));
        CHECK(hipHostMalloc((void **)&pinned, 4 * most_touched, hipHostMallocDefault));
        for (Buffer &buffer : buffers) allocate(buffer, streams[0]);
    }

    ~Workload() {
        drop_graph();
        for (Buffer &buffer : buffers) release(buffer, buffer.owner);
        wait();
        for (hipStream_t stream : streams) CHECK(hipStreamDestroy(stream));
        CHECK(hipEventDestroy(event));
        CHECK(hipFree(table));
        CHECK(hipHostFree(pinned));
    }

    unsigned below(size_t limit) { return random() % limit; }

    void operate() {
        operations++;
        hipStream_t stream = streams[below(streams.size())];
        unsigned choice = below(100);
        if (choice < 40) launch(stream);
        else if (choice < 48) fill(stream);
        else if (choice < 56) copy(stream);
        else if (choice < 66) upload(stream);
        else if (choice < 78) download(stream);
        else if (choice < 92) launch_graph(stream);
        else if (choice < 97) reallocate(stream);
        else wait();
    }

    void launch() { launch(streams[below(streams.size())]); }

    // Compares all memory with the model, and gives a digest of what the GPU holds.
    uint64_t check() {
        uint64_t digest = 0;
        for (Buffer &buffer : buffers) {
            Words found(buffer.model.size());
            expect({&buffer, 0, found.size()}, found.data(), buffer.owner);
            for (unsigned word : found) digest = digest * 1099511628211u + word;
        }
        return digest;
    }

private:
    static constexpr size_t buffer_count = 4, most_touched = 600;

    struct Buffer {
        unsigned *data;
        Words model;
        hipStream_t owner;
        bool pooled;
    };

    struct Part {
        Buffer *buffer;
        size_t offset, count;
        unsigned *data() const { return buffer->data + offset; }
        unsigned *model() const { return buffer->model.data() + offset; }
    };

    struct Mix {
        Part to, from;
        unsigned k;
        dim3 grid() const { return dim3((to.count + 127) / 128); }
    };

    unsigned seed, operations = 0;
    std::mt19937 random;
    bool may_capture;
    std::vector<hipStream_t> streams;
    hipEvent_t event;
    Buffer buffers[buffer_count];
    // Each buffer's address, in device memory.
    unsigned **table;
    unsigned *pinned;
    // Sources of uploads that may still be under way.
    std::deque<Words> sources;
    hipGraphExec_t graph = nullptr;
    std::vector<Mix> graph_steps;

    void wait() {
        for (hipStream_t stream : streams) CHECK(hipStreamSynchronize(stream));
        sources.clear();
    }

    void hand_to(Buffer &buffer, hipStream_t stream) {
        if (buffer.owner == stream) return;
        if (below(4) == 0) {
            CHECK(hipStreamSynchronize(buffer.owner));
        } else {
            CHECK(hipEventRecord(event, buffer.owner));
            CHECK(hipStreamWaitEvent(stream, event, 0));
        }
        buffer.owner = stream;
    }

    Part part_of(size_t index, size_t count, hipStream_t stream) {
        Buffer &buffer = buffers[index];
        hand_to(buffer, stream);
        return {&buffer, below(buffer.model.size() - count + 1), count};
    }

    Part any_part(hipStream_t stream) {
        size_t count = 1 + below(most_touched);
        return part_of(below(buffer_count), count, stream);
    }

    Mix any_mix(hipStream_t stream) {
        Part to = any_part(stream);
        Part from = part_of((to.buffer - buffers + 1 + below(buffer_count - 1)) % buffer_count, to.count, stream);
        return {to, from, below(1000)};
    }

    void submit(const Mix &step, hipStream_t stream) {
        mix<<<step.grid(), 128, 0, stream>>>(step.to.data(), step.from.data(), step.to.count, step.k);
    }

    void apply(const Mix &step) {
        unsigned *to = step.to.model(), *from = step.from.model();
        for (size_t i = 0; i < step.to.count; i++) to[i] = mixed(to[i], from[i], step.k);
        launches++;
    }

    void launch(hipStream_t stream) {
        Mix step = any_mix(stream);
        if (below(4) == 0) {
            unsigned **base = table + (step.to.buffer - buffers);
            mix_indirect<<<step.grid(), 128, 0, stream>>>(base, step.to.offset, step.from.data(), step.to.count, step.k);
        } else {
            submit(step, stream);
        }
        CHECK(hipGetLastError());
        apply(step);
    }

    void fill(hipStream_t stream) {
        Part part = any_part(stream);
        int byte = below(256);
        CHECK(hipMemsetAsync(part.data(), byte, 4 * part.count, stream));
        memset(part.model(), byte, 4 * part.count);
    }

    void copy(hipStream_t stream) {
        Mix ends = any_mix(stream);
        CHECK(hipMemcpyAsync(ends.to.data(), ends.from.data(), 4 * ends.to.count, hipMemcpyDeviceToDevice, stream));
        std::copy_n(ends.from.model(), ends.to.count, ends.to.model());
    }

    void upload(hipStream_t stream) {
        Part part = any_part(stream);
        bool is_pinned = below(3) == 0;
        unsigned *source = is_pinned ? pinned : sources.emplace_back(part.count).data();
        std::generate_n(source, part.count, [&] { return below(1 << 30) | 1 << 29; });
        std::copy_n(source, part.count, part.model());
        CHECK(hipMemcpyAsync(part.data(), source, 4 * part.count, hipMemcpyHostToDevice, stream));
        if (is_pinned) CHECK(hipStreamSynchronize(stream));
    }

    void expect(Part part, unsigned *found, hipStream_t stream) {
        CHECK(hipMemcpyAsync(found, part.data(), 4 * part.count, hipMemcpyDeviceToHost, stream));
        CHECK(hipStreamSynchronize(stream));
        size_t i = std::mismatch(found, found + part.count, part.model()).first - found;
        if (i < part.count) {
            FAIL("seed %u, operation %u: word %zu of buffer %td is %u, not %u", seed, operations, part.offset + i,
                 part.buffer - buffers, found[i], part.model()[i]);
        }
    }

    void download(hipStream_t stream) {
        Part part = any_part(stream);
        Words pageable(part.count);
        expect(part, below(2) ? pinned : pageable.data(), stream);
    }

    void make_graph(hipStream_t stream) {
        drop_graph();
        for (unsigned count = 1 + below(3); count > 0; count--) graph_steps.push_back(any_mix(stream));
        if (may_capture && below(2)) {
            graph = capture(stream, [&] {
                for (const Mix &step : graph_steps) submit(step, stream);
            });
            return;
        }
        hipGraph_t nodes;
        hipGraphNode_t last = nullptr;
        CHECK(hipGraphCreate(&nodes, 0));
        for (Mix &step : graph_steps) {
            unsigned *to = step.to.data(), *from = step.from.data(), count = step.to.count;
            void *arguments[] = {&to, &from, &count, &step.k};
            hipKernelNodeParams params{};
            params.func = (void *)mix, params.gridDim = step.grid(), params.blockDim = 128, params.kernelParams = arguments;
            hipGraphNode_t before = last;
            CHECK(hipGraphAddKernelNode(&last, nodes, before ? &before : nullptr, before ? 1 : 0, &params));
        }
        CHECK(hipGraphInstantiateWithFlags(&graph, nodes, 0));
        CHECK(hipGraphDestroy(nodes));
    }

    void drop_graph() {
        if (!graph) return;
        wait();
        CHECK(hipGraphExecDestroy(graph));
        graph = nullptr;
        graph_steps.clear();
    }

    void launch_graph(hipStream_t stream) {
        if (!graph || below(4) == 0) make_graph(stream);
        for (const Mix &step : graph_steps) hand_to(*step.to.buffer, stream), hand_to(*step.from.buffer, stream);
        CHECK(hipGraphLaunch(graph, stream));
        for (const Mix &step : graph_steps) apply(step);
    }

    // One in four spans two chunks of a snapshot.
    void allocate(Buffer &buffer, hipStream_t stream) {
        buffer.model.assign(most_touched + below(1000) + (below(4) == 0 ? 16000 : 0), 0);
        buffer.owner = stream;
        buffer.pooled = below(2);
        size_t bytes = 4 * buffer.model.size();
        CHECK(buffer.pooled ? hipMallocAsync((void **)&buffer.data, bytes, stream) : hipMalloc((void **)&buffer.data, bytes));
        CHECK(hipMemsetAsync(buffer.data, 0, bytes, stream));
        CHECK(hipMemcpyAsync(table + (&buffer - buffers), &buffer.data, sizeof *table, hipMemcpyHostToDevice, stream));
    }

    void release(Buffer &buffer, hipStream_t stream) {
        if (!buffer.pooled) CHECK(hipStreamSynchronize(stream));
        CHECK(buffer.pooled ? hipFreeAsync(buffer.data, stream) : hipFree(buffer.data));
    }

    void reallocate(hipStream_t stream) {
        drop_graph();
        Buffer &buffer = buffers[below(buffer_count)];
        hand_to(buffer, stream);
        release(buffer, stream);
        allocate(buffer, stream);
    }
};
