// While a range of three dependent kernels is replayed, a second thread uses the same GPU 64 times. It
// must be held back until the replay is over: none of its writes may be undone, and it may read no value
// that has been rolled back. The handshake forces the overlap, and proves that it happened.
#include "tool.h"

constexpr unsigned CALLS = 64;
// Above the size up to which runtimes copy in some other way.
constexpr size_t LARGE = 32768;

__global__ void increment(unsigned *counter) { atomicAdd(counter, 1); }

struct Scene {
    unsigned *ballast = device_zeros(16 << 20);
    unsigned *acc = device_zeros(LARGE);
    hipStream_t own = new_stream(), other = new_stream();
    Tool &tool = Tool::subscribe(6);
    std::atomic<unsigned> completed{0};
    std::atomic<bool> released{true};
    uint64_t started_before = 0;
    bool overlapped = false, escaped = false;

    // With the gate the other thread ends up waiting there. Without it, it gets all its calls done.
    void meet_other_thread() {
        AWAIT(HANDSHAKE(waiters) > 0 || completed >= CALLS);
        overlapped = HANDSHAKE(window_open) == 1 && HANDSHAKE(launches_started) > started_before;
        escaped |= completed > 0;
    }

    // Call 0 warms up before the range. `keep_going` adds calls past the last.
    void run(std::function<void(unsigned)> call, std::function<bool()> keep_going = [] { return false; }) {
        std::atomic<bool> warm{false};
        std::thread second([&] {
            call(0);
            CHECK(hipStreamSynchronize(other));
            warm = true;
            AWAIT(HANDSHAKE(pass) >= 1 && released);
            for (unsigned i = 1; i <= CALLS || keep_going(); i++) {
                call(i);
                if (i == CALLS) CHECK(hipStreamSynchronize(other));
                completed++;
            }
        });
        AWAIT(warm);
        tool.on_enter = [&](rangereplay_range_t &range) {
            if (range.current_pass > 1) meet_other_thread();
        };
        EXPECT_EQ(API(get_handshake)()->version, 1);
        CHECK(rocprofiler_begin(0xC0C0A7));
        three_steps(acc, own);
        started_before = HANDSHAKE(launches_started);
        CHECK(rocprofiler_end());
        second.join();
    }

    // Comes after the checks of values, which are what should fail without the gate.
    void check() {
        EXPECT_EQ(fetch(acc), 18);
        Closed closed = tool.take_closed();
        closed.expect(RANGEREPLAY_OUTCOME_REPLAYED, 3);
        EXPECT_EQ(closed.range_id, 0xC0C0A7);
        EXPECT_EQ(tool.enters, 5);
        EXPECT(overlapped && !escaped);
        EXPECT_EQ(HANDSHAKE(range_closed), 1);
        EXPECT_EQ(HANDSHAKE(window_open) + HANDSHAKE(pass) + HANDSHAKE(waiters), 0);
    }
};

void graph_launch() {
    Scene scene;
    unsigned *counter = device_zeros();
    hipGraphExec_t graph = capture(scene.other, [&] { increment<<<1, 1, 0, scene.other>>>(counter); });
    scene.run([&](unsigned) { CHECK(hipGraphLaunch(graph, scene.other)); });
    EXPECT_EQ(fetch(counter), 65);
    scene.check();
}

void plain_launch() {
    Scene scene;
    unsigned *counter = device_zeros();
    scene.run([&](unsigned) { increment<<<1, 1, 0, scene.other>>>(counter); });
    EXPECT_EQ(fetch(counter), 65);
    scene.check();
}

template <size_t words> void copy_in() {
    Scene scene;
    unsigned *slots = device_zeros((CALLS + 1) * words);
    scene.run([&](unsigned i) {
        std::vector<unsigned> source(words, i + 1);
        CHECK(hipMemcpyAsync(slots + i * words, source.data(), 4 * words, hipMemcpyHostToDevice, scene.other));
        CHECK(hipStreamSynchronize(scene.other));
    });
    unsigned arrived = 0;
    for (unsigned i = 0; i <= CALLS; i++) arrived += fetch(slots + (i + 1) * words - 1) == i + 1;
    EXPECT_EQ(arrived, 65);
    scene.check();
}

// A read is caught only if it falls inside a pass, so `until_caught` replays until one does.
template <size_t words, bool until_caught = false> void copy_out() {
    Scene scene;
    std::atomic<unsigned> stale_reads{0};
    if (until_caught) {
        auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        scene.tool.passes = 0;
        scene.tool.again = [&, deadline](uint64_t) { return !stale_reads && std::chrono::steady_clock::now() < deadline; };
    }
    auto read = [&](unsigned i) {
        std::vector<unsigned> copy(words);
        CHECK(hipMemcpyAsync(copy.data(), scene.acc, 4 * words, hipMemcpyDeviceToHost, scene.other));
        CHECK(hipStreamSynchronize(scene.other));
        stale_reads += i > 0 && copy[0] != 18;
    };
    scene.run(read, [] { return HANDSHAKE(window_open) > 0; });
    EXPECT_EQ(stale_reads, 0);
    scene.check();
}

void free_memory() {
    Scene scene;
    std::vector<unsigned *> buffers;
    for (unsigned i = 0; i <= CALLS; i++) buffers.push_back(device_zeros(LARGE));
    // A pass over freed memory would fault, so the frees start between two passes, and fail there.
    scene.released = false;
    scene.tool.on_exit = [&](rangereplay_range_t &) {
        scene.released = true;
        scene.meet_other_thread();
        unsigned freed_in_window = scene.completed;
        EXPECT_EQ(freed_in_window, 0);
    };
    scene.run([&](unsigned i) { CHECK(hipFree(buffers[i])); });
    EXPECT_EQ(scene.completed, CALLS);
    scene.check();
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {
        {"graph-launch", graph_launch},
        {"plain-launch", plain_launch},
        {"copy-in", copy_in<LARGE>},
        {"small-copy-in", copy_in<1>},
        {"copy-out", copy_out<LARGE>},
        {"small-copy-out", copy_out<1>},
        {"copy-out-until-caught", copy_out<1, true>},
        {"free", free_memory},
    });
}
