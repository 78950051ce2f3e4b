// Holds 16 GiB: 1 of noise, 7 that repeat it and 8 of zeros. Prints the wall time of its one marked range.
#include "workload.h"

extern "C" CUresult cuProfilerStart();
extern "C" CUresult cuProfilerStop();

int main() {
  uint64_t* words;
  CHECK(cudaMalloc(&words, 16 * GIB));
  CHECK(cudaMemset(words, 0, 16 * GIB));
  for (int copy = 0; copy < 8; copy++) scatter_noise<<<2048, 256>>>(words + copy * BLOCK_WORDS, BLOCK_WORDS, 0);
  CHECK(cudaDeviceSynchronize());
  double start = seconds();
  cuProfilerStart();
  update<<<4096, 256>>>(words + 15 * BLOCK_WORDS, words, MIB);
  cuProfilerStop();
  CHECK(cudaDeviceSynchronize());
  std::printf("seconds %.6f\n", seconds() - start);
}
