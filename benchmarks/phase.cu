// usage: phase RESIDENT_GIB WRITTEN_MIB KERNELS [RANGES [SMALL_ALLOCATIONS]]
// Prints the wall time of each marked range, and fails if the result is wrong.
#include <sys/resource.h>

#include "workload.h"

extern "C" CUresult cuProfilerStart();
extern "C" CUresult cuProfilerStop();

int main(int count, char** arguments) {
  if (count < 4) return 2;
  auto number = [&](int at, int otherwise) { return at < count ? std::atoi(arguments[at]) : otherwise; };
  Workload work(number(1, 0), number(2, 0), number(3, 0), number(5, 0));
  work.submit();
  CHECK(cudaDeviceSynchronize());
  for (int range = 0; range < number(4, 2); range++) {
    double start = seconds();
    cuProfilerStart();
    work.submit();
    cuProfilerStop();
    CHECK(cudaDeviceSynchronize());
    std::printf("seconds %.6f\n", seconds() - start);
  }
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  std::printf("host_mib %ld\n", usage.ru_maxrss / 1024);
  CHECK(!work.is_right());
}
