// The work that every benchmark profiles: a chain of kernels that each update one state in place
// from a different part of a much larger resident set.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                \
  do {                                                             \
    if (int status = static_cast<int>(call)) {                     \
      std::printf("FAILED %s gave %d\n", #call, status);           \
      std::exit(1);                                                \
    }                                                              \
  } while (0)

inline double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

constexpr size_t MIB = 1 << 20, GIB = 1 << 30, BLOCK_WORDS = GIB / 8;

// No two chunks alike and none of zeros, so that a snapshot can skip nothing.
__host__ __device__ inline uint64_t noise(uint64_t position) {
  uint64_t mixed = (position + 1) * 0xD6E8FEB86659FD93ull;
  return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull;
}

__global__ void scatter_noise(uint64_t* words, size_t count, uint64_t first) {
  for (size_t at = blockIdx.x * size_t{256} + threadIdx.x; at < count; at += gridDim.x * size_t{256})
    words[at] = noise(first + at);
}

__global__ void update(uint64_t* state, const uint64_t* block, size_t count) {
  size_t at = blockIdx.x * size_t{256} + threadIdx.x;
  if (at < count) state[at] = 3 * state[at] + block[at % BLOCK_WORDS];
}

class Workload {
 public:
  // `pieces` further allocations of 16 KiB are held and never touched.
  Workload(int resident_gib, size_t written_mib, int kernels, int pieces = 0)
      : words_(written_mib * MIB / 8), kernels_(kernels) {
    for (int block = 0; block < resident_gib; block++) blocks_.push_back(allocate(BLOCK_WORDS, block * BLOCK_WORDS));
    for (int piece = 0; piece < pieces; piece++) allocate(2048, PIECES + piece * uint64_t{2048});
    state_ = allocate(words_, STATE);
    CHECK(cudaStreamCreate(&stream_));
    CHECK(cudaDeviceSynchronize());
  }

  void submit() {
    for (int kernel = 0; kernel < kernels_; kernel++)
      update<<<(words_ + 255) / 256, 256, 0, stream_>>>(state_, blocks_[kernel % blocks_.size()], words_);
    submitted_++;
  }

  // Whether the state is what the submissions so far should have left, at a sample of words.
  bool is_right() const {
    for (size_t at = 0; at < words_; at += words_ / 97 + 1) {
      uint64_t expected = noise(STATE + at), found;
      for (int step = 0; step < submitted_ * kernels_; step++)
        expected = 3 * expected + noise(step % kernels_ % blocks_.size() * BLOCK_WORDS + at % BLOCK_WORDS);
      CHECK(cudaMemcpy(&found, state_ + at, 8, cudaMemcpyDeviceToHost));
      if (found != expected) return false;
    }
    return true;
  }

 private:
  static constexpr uint64_t STATE = uint64_t{1} << 50, PIECES = uint64_t{1} << 51;

  static uint64_t* allocate(size_t count, uint64_t first) {
    uint64_t* words;
    CHECK(cudaMalloc(&words, count * 8));
    scatter_noise<<<count > 2048 ? 2048 : 1, 256>>>(words, count, first);
    return words;
  }

  std::vector<uint64_t*> blocks_;
  uint64_t* state_;
  size_t words_;
  int kernels_, submitted_ = 0;
  cudaStream_t stream_;
};
