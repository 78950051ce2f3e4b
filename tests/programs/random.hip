// Random programs of kernels, copies, streams, events, graphs, allocations and nested ranges.
// usage: random FIRST_SEED COUNT
#include "workload.h"

int main(int argc, char **argv) {
    EXPECT_EQ(argc, 3);
    unsigned first = atoi(argv[1]), count = atoi(argv[2]);
    size_t launches = 0, marked_launches = 0;
    for (unsigned seed = first; seed < first + count; seed++) {
        Workload work(seed, 1 + seed % 3, true);
        int depth = 0;
        for (unsigned left = 20 + work.below(40); left > 0; left--) {
            if (depth < 2 && work.below(6) == 0) depth++, roctxRangePushA("random");
            else if (depth > 0 && work.below(10) == 0) depth--, roctxRangePop();
            size_t before = work.launches;
            work.operate();
            if (depth > 0) marked_launches += work.launches - before;
        }
        while (depth--) roctxRangePop();
        printf("seed %u: %016llx\n", seed, (unsigned long long)work.check());
        launches += work.launches;
    }
    printf("launches %zu\nmarked launches %zu\n", launches, marked_launches);
    return pass();
}
