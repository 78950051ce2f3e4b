// Three kernels and four passes, with a counter context and a kernel trace. The tool stops and starts one of
// them for this replay only, and prints the passes that each context got records of.
//
// usage: app counters|trace STOP_PASS START_PASS    (0 for never)
#include "tool.h"

struct Records {
    std::vector<rangereplay_dispatch_t> dispatches;

    void add(const rangereplay_dispatch_t *dispatch) {
        EXPECT_EQ(dispatch->range_id, 0x5E4C1C);
        EXPECT(strcmp(dispatch->kernel_name, "step(unsigned int*, unsigned int)") == 0);
        EXPECT_EQ(dispatch->workgroup[0], 64);
        // Each pass has the three in order, under the same ids.
        size_t position = dispatches.size() % 3;
        dispatches.push_back(*dispatch);
        EXPECT_EQ(dispatch->grid[0], 64 * (position + 1));
        EXPECT_EQ(dispatch->dispatch_id, dispatches[0].dispatch_id + position);
        EXPECT_EQ(dispatch->pass, dispatches[dispatches.size() - 1 - position].pass);
        EXPECT(dispatch->dispatch_id > 0);
    }

    void report(const char *label) {
        printf("%s: %zu records, of passes", label, dispatches.size());
        for (size_t i = 0; i < dispatches.size(); i += 3) printf(" %d", (int)dispatches[i].pass);
        puts("");
        dispatches.clear();
    }
};

static void on_counter(const rangereplay_dispatch_t *dispatch, const char *counter, double value, void *records) {
    EXPECT(strcmp(counter, WAVES) == 0);
    if (value != dispatch->grid[0] / LANES) FAIL("%d threads made %g waves", (int)dispatch->grid[0], value);
    ((Records *)records)->add(dispatch);
}

static void on_trace(const rangereplay_dispatch_t *dispatch, uint64_t start, uint64_t end, void *records) {
    EXPECT(0 < start && start <= end);
    ((Records *)records)->add(dispatch);
}

static bool is_started(rangereplay_context_t context) {
    bool started;
    CHECK(API(context_is_started)(context, &started));
    return started;
}

static void replay_three_steps(Tool &tool) {
    unsigned *acc = device_zeros();
    tool.enters = tool.exits = 0;
    CHECK(rocprofiler_begin(0x5E4C1C));
    three_steps(acc);
    CHECK(rocprofiler_end());
    EXPECT_EQ(fetch(acc), 18);
    tool.take_closed().expect(RANGEREPLAY_OUTCOME_REPLAYED, 3);
    EXPECT_EQ(tool.enters, 3);
}

int main(int argc, char **argv) {
    EXPECT_EQ(argc, 4);
    uint64_t stop_pass = atoi(argv[2]), start_pass = atoi(argv[3]);
    Tool &tool = Tool::subscribe(4);
    Records counted, traced, unwanted;
    rangereplay_context_t counters, trace, never_started;
    CHECK(API(create_counter_context)(&WAVES, 1, on_counter, &counted, &counters));
    CHECK(API(create_trace_context)(on_trace, &traced, &trace));
    CHECK(API(create_counter_context)(&WAVES, 1, on_counter, &unwanted, &never_started));
    CHECK(API(start_context)(counters));
    CHECK(API(start_context)(trace));
    rangereplay_context_t toggled = strcmp(argv[1], "trace") == 0 ? trace : counters;

    tool.on_enter = [&](rangereplay_range_t &range) {
        if (range.current_pass == start_pass) CHECK(range.replay_local_start_context_cb(toggled));
        if (range.current_pass == stop_pass) CHECK(range.replay_local_stop_context_cb(toggled));
        EXPECT_EQ(range.replay_local_start_context_cb(never_started), RANGEREPLAY_STATUS_CONTEXT_NOT_STARTED);
        EXPECT(is_started(toggled));
    };
    tool.on_exit = [&](rangereplay_range_t &range) {
        EXPECT_EQ(range.replay_local_stop_context_cb(toggled), RANGEREPLAY_STATUS_CONTEXT_ERROR);
    };
    replay_three_steps(tool);
    counted.report("counters");
    traced.report("trace");

    // The toggles ended with their range.
    EXPECT(is_started(counters) && is_started(trace) && !is_started(never_started));
    tool.on_enter = nullptr;
    replay_three_steps(tool);
    EXPECT_EQ(counted.dispatches.size(), 12);
    EXPECT_EQ(traced.dispatches.size(), 12);
    EXPECT_EQ(unwanted.dispatches.size(), 0);
    return pass();
}
