// A library that takes the page at the address in SQUAT, in any process that it is preloaded into.
#include <cstdlib>
#include <sys/mman.h>

__attribute__((constructor)) static void squat() {
    void *page = (void *)(strtoull(getenv("SQUAT"), nullptr, 0) / 4096 * 4096);
    mmap(page, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}
