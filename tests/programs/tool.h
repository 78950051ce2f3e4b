// What a test program needs to be a tool as well: the C interface, found at run time, and a subscriber.
#pragma once

#include "test.h"

#include <dlfcn.h>
#include <rangereplay.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#ifdef __HIPCC__
static const char *const WAVES = "SQ_WAVES";
constexpr unsigned LANES = 64;
#else
static const char *const WAVES = "smsp__warps_launched.sum";
constexpr unsigned LANES = 32;
#endif

template <class Function> Function find(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    if (!function) FAIL("%s is not loaded", name);
    return (Function)function;
}

#define API(name) RANGEREPLAY_FIND(rangereplay_##name)

// As a program written for rocprofiler finds them.
inline int rocprofiler_begin(uint64_t id) { return find<int (*)(uint64_t)>("rocprofiler_range_replay_begin")(id); }
inline int rocprofiler_end() { return find<int (*)()>("rocprofiler_range_replay_end")(); }

#define HANDSHAKE(field) __atomic_load_n(&API(get_handshake)()->field, __ATOMIC_SEQ_CST)

// Waits for another thread to make a condition true.
#define AWAIT(...) \
    for (auto start_ = std::chrono::steady_clock::now(); !(__VA_ARGS__); usleep(50)) \
        if (std::chrono::steady_clock::now() - start_ > std::chrono::seconds(20)) FAIL("never: %s", #__VA_ARGS__)

__global__ void step(unsigned *acc, unsigned k) {
    if (blockIdx.x + threadIdx.x == 0) *acc = 3 * *acc + k;
}

// Takes acc from 0 to 18. Launch k has k workgroups of 64 threads, so that its counters tell it apart.
inline void three_steps(unsigned *acc, hipStream_t stream = 0) {
    for (unsigned k = 1; k <= 3; k++) step<<<k, 64, 0, stream>>>(acc, k);
    CHECK(hipGetLastError());
}

// What CLOSE said.
struct Closed {
    uint64_t range_id, dispatches, divergences, segments;
    rangereplay_outcome_t outcome;
    std::string name, reason;

    void expect(rangereplay_outcome_t expected, uint64_t expected_dispatches) const {
        if (outcome != expected) FAIL("the outcome is %d, not %d: %s", outcome, expected, reason.c_str());
        EXPECT_EQ(dispatches, expected_dispatches);
        EXPECT_EQ(divergences, 0);
    }

    void expect_reason(const char *part) const {
        if (reason.find(part) == reason.npos) FAIL("the reason \"%s\" lacks \"%s\"", reason.c_str(), part);
    }
};

// The process's subscriber. It is never destroyed, because CLOSE may come at exit.
struct Tool {
    uint64_t passes;
    // Each may be left unset.
    std::function<bool(uint64_t pass)> again;
    std::function<void(rangereplay_range_t &)> on_enter, on_exit, on_close;

    rangereplay_context_t context = 0;
    std::atomic<unsigned> configs{0}, enters{0}, exits{0};
    std::mutex lock;
    std::vector<Closed> closed;

    static Tool &subscribe(uint64_t passes) {
        Tool *tool = new Tool{passes};
        CHECK(API(subscribe)(on_range, tool, &tool->context));
        CHECK(API(start_context)(tool->context));
        return *tool;
    }

    // The one CLOSE of the one range since the last call.
    Closed take_closed() {
        EXPECT_EQ(configs.exchange(0), 1);
        EXPECT_EQ(closed.size(), 1);
        EXPECT_EQ(enters, exits);
        Closed only = closed.back();
        closed.clear();
        return only;
    }

  private:
    static uint64_t count_passes(uint64_t, void *tool) { return ((Tool *)tool)->passes; }
    static int ask_again(uint64_t, uint64_t pass, uint64_t, void *tool) { return ((Tool *)tool)->again(pass); }

    static void on_range(rangereplay_operation_t operation, rangereplay_phase_t phase, rangereplay_range_t *range,
                         void *data) {
        Tool &tool = *(Tool *)data;
        bool enter = phase == RANGEREPLAY_PHASE_ENTER;
        if (operation == RANGEREPLAY_OPERATION_CONFIG && enter) {
            tool.configs++;
            range->user_data = data;
            range->pass_count_cb = count_passes;
            if (tool.again) range->replay_continue_cb = ask_again;
        } else if (operation == RANGEREPLAY_OPERATION_PASS) {
            (enter ? tool.enters : tool.exits)++;
            if (auto &callback = enter ? tool.on_enter : tool.on_exit) callback(*range);
        } else if (operation == RANGEREPLAY_OPERATION_CLOSE && enter) {
            if (tool.on_close) tool.on_close(*range);
            std::lock_guard<std::mutex> guard(tool.lock);
            tool.closed.push_back({range->range_id, range->dispatch_count, range->divergence_count, range->segment,
                                   range->status, range->name, range->reason});
        }
    }
};
