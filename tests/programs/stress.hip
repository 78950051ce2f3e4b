// Eight threads submit random work to up to two agents, and check it against a host model, while half
// of them open and close ranges.
// usage: stress SEED RANGES
#include "workload.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

constexpr int threads = 8, openers = 4;

std::mutex mutex;
std::condition_variable changed;
int ready, ranges, opened, ending, ended;
std::atomic<size_t> launches, overlaps;

template <class Change> void update(Change change) {
    std::lock_guard<std::mutex> lock(mutex);
    change();
    changed.notify_all();
}

template <class Condition> void wait_until(Condition condition) {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait(lock, condition);
}

bool take_range() {
    std::lock_guard<std::mutex> lock(mutex);
    return opened < ranges && ++opened;
}

void open_ranges(Workload &work) {
    while (take_range()) {
        roctxRangePushA("stress");
        work.launch();
        for (unsigned more = work.below(3); more > 0; more--) work.operate();
        update([] { ending++; });
        roctxRangePop();
        update([] { ended++; });
        // A pause, so that there are also moments with no range open.
        if (work.below(4) == 0) work.operate();
    }
}

// One operation for each range, started as it ends, which is when the replay holds the agent.
void intrude(Workload &work) {
    for (int done = 0; done < ranges; done++) {
        wait_until([&] {
            overlaps += ending > done && ended < ending;
            return ending > done;
        });
        work.operate();
    }
}

int main(int argc, char **argv) {
    EXPECT_EQ(argc, 3);
    unsigned seed = atoi(argv[1]);
    ranges = atoi(argv[2]);
    int agents;
    CHECK(hipGetDeviceCount(&agents));
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; thread++) {
        running.emplace_back([=] {
            CHECK(hipSetDevice(thread % std::min(agents, 2)));
            Workload work(seed * threads + thread, 1 + thread / 2 % 2, false);
            update([] { ready++; });
            wait_until([] { return ready == threads; });
            thread < openers ? open_ranges(work) : intrude(work);
            work.check();
            launches += work.launches;
        });
    }
    for (std::thread &thread : running) thread.join();
    printf("launches %zu\noverlaps %zu\n", launches.load(), overlaps.load());
    return pass();
}
