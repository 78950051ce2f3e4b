// Several streams, threads and agents in one range.
#include "chain.h"

#include <thread>

hipEvent_t new_event() {
    hipEvent_t event;
    CHECK(hipEventCreate(&event));
    return event;
}

// One chain hops across three streams, ordered by events alone.
void events() {
    Chain chain;
    hipStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    hipEvent_t event = new_event();
    {
        Range range("work");
        for (int i = 0; i < 9; i++) {
            chain.step(streams[i % 3]);
            CHECK(hipEventRecord(event, streams[i % 3]));
            CHECK(hipStreamWaitEvent(streams[(i + 1) % 3], event, 0));
        }
    }
    chain.check();
}

// The same, ordered by the host.
void host_ordered() {
    Chain chain;
    hipStream_t streams[] = {new_stream(), new_stream(), hipStreamPerThread};
    hipEvent_t event = new_event();
    {
        Range range("work");
        for (int i = 0; i < 9; i++) {
            hipStream_t stream = streams[i % 3];
            chain.step(stream);
            CHECK(hipEventRecord(event, stream));
            if (i < 3) CHECK(hipStreamSynchronize(stream));
            else if (i < 6) CHECK(hipEventSynchronize(event));
            else while (hipEventQuery(event) == hipErrorNotReady) (void)hipGetLastError();
        }
    }
    chain.check();
}

// More streams than HIP has hardware queues.
void independent() {
    Chain chains[6];
    hipStream_t streams[6];
    for (hipStream_t &stream : streams) stream = new_stream();
    {
        Range range("work");
        for (int i = 0; i < 12; i++) chains[i % 6].step(streams[i % 6]);
    }
    for (Chain &chain : chains) chain.check();
}

void short_lived() {
    Chain chain;
    {
        Range range("work");
        for (int i = 0; i < 3; i++) {
            hipStream_t stream = new_stream();
            chain.step(stream);
            CHECK(hipStreamSynchronize(stream));
            CHECK(hipStreamDestroy(stream));
        }
    }
    chain.check();
}

// A replay that fired the program's events again would change the time between them.
void timed() {
    Chain chain;
    hipEvent_t start = new_event(), stop = new_event();
    float inside, after;
    {
        Range range("work");
        chain.step();
        CHECK(hipEventRecord(start));
        chain.step();
        CHECK(hipEventRecord(stop));
        CHECK(hipEventSynchronize(stop));
        CHECK(hipEventElapsedTime(&inside, start, stop));
    }
    CHECK(hipEventElapsedTime(&after, start, stop));
    EXPECT(inside > 0 && after == inside);
    chain.check();
}

template <class Work> void on_threads(int count, Work work) {
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++) threads.emplace_back(work, i);
    for (std::thread &thread : threads) thread.join();
}

// The thread that opens the range launches nothing, as in a backward pass.
void other_threads() {
    Chain chains[4];
    {
        Range range("work");
        on_threads(4, [&](int thread) {
            hipStream_t stream = new_stream();
            for (int i = 0; i < 3; i++) chains[thread].step(stream);
        });
    }
    for (Chain &chain : chains) chain.check();
}

// All share the default stream, and so one hardware queue, while each of them ends ranges.
void ranges_on_one_queue() {
    Chain chains[4];
    on_threads(4, [&](int thread) {
        for (int i = 0; i < 4; i++) {
            Range range("work");
            chains[thread].step();
        }
    });
    for (Chain &chain : chains) chain.check();
}

Chain chain_on(int device) {
    CHECK(hipSetDevice(device));
    return {};
}

// The value goes back and forth, and each agent steps it three times.
void peer_copies() {
    Chain chains[] = {chain_on(0), chain_on(1)};
    {
        Range range("work");
        for (int i = 0; i < 6; i++) {
            int here = i % 2, there = 1 - here;
            CHECK(hipSetDevice(here));
            chains[here].step();
            CHECK(hipMemcpyPeer(chains[there].acc, there, chains[here].acc, here, 4));
            CHECK(hipDeviceSynchronize());
            chains[there].expected = chains[here].expected;
        }
    }
    for (Chain &chain : chains) chain.check();
}

void peer_write() {
    Chain remote = chain_on(1), local = chain_on(0);
    CHECK(hipDeviceEnablePeerAccess(1, 0));
    {
        Range range("work");
        local.step();
        remote.step();
        local.step();
    }
    local.check();
    remote.check();
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"events", events},
        {"host-ordered", host_ordered},
        {"independent", independent},
        {"short-lived", short_lived},
        {"timed", timed},
        {"other-threads", other_threads},
        {"ranges-on-one-queue", ranges_on_one_queue},
        {"peer-copies", peer_copies},
        {"peer-write", peer_write},
    });
}
