// Lanes, waves and workgroups that work together or wait for each other.
#include "check.h"

#include <hip/hip_cooperative_groups.h>

template <class F> __global__ void each_lane(u64 *results, F f) { results[threadIdx.x] = f(int(threadIdx.x)); }

template <class Device, class Host> void compare_lanes(const char *text, int line, Device device, Host host) {
  static u64 *results = shared<u64>(64);
  each_lane<<<1, 64>>>(results, device);
  finish();
  for (int lane = 0; lane < 64 && expect(results[lane] == u64(host(lane)), text, line); lane++) {}
}

#define LANES(device, host) \
  compare_lanes(#device, __LINE__, [] __device__(int l) { return device; }, [](int l) { return host; })
#define DPP(...) __builtin_amdgcn_update_dpp(__VA_ARGS__)

void shuffles_and_votes() {
  LANES(__shfl(l * l, 63 - l), (63 - l) * (63 - l));
  LANES(__shfl_down(u64(l) << 30, 3), u64(l < 61 ? l + 3 : l) << 30);
  LANES(__shfl_up(l, 2, 16), l % 16 < 2 ? l : l - 2);
  LANES(__shfl_xor(l, 5), l ^ 5);
  LANES(__ballot(l % 4 == 1), 0x2222222222222222);
  LANES(l >= 40 ? __ballot(1) : 0, l >= 40 ? ~0ull << 40 : 0);
  LANES(__any(l == 63) + 2 * __all(l < 63), 1);
  LANES(__lane_id(), l);
  LANES(l > 9 ? __builtin_amdgcn_readfirstlane(l) : 0, l > 9 ? 10 : 0);
  LANES(__builtin_amdgcn_readlane(3 * l, 50), 150);
  LANES(__builtin_amdgcn_ds_permute(4 * (l + 1), l), (l + 63) % 64);
  LANES(__builtin_amdgcn_ds_swizzle(l, 0x101f), l ^ 4);
  LANES(__builtin_amdgcn_ds_swizzle(l, 0x801b), l ^ 3);
  LANES(DPP(-1, l, 0xb1, 15, 15, false), l ^ 1);
  LANES(DPP(-1, l, 0x112, 15, 15, false), l % 16 < 2 ? -1 : l - 2);
  LANES(DPP(-1, l, 0x103, 15, 5, true), l & 4 ? -1 : l % 16 > 12 ? 0 : l + 3);
  LANES(DPP(-1, l, 0x142, 10, 15, false), l & 16 ? l / 16 * 16 - 1 : -1);
  LANES(DPP(-1, l, 0x143, 12, 15, false), l >= 32 ? 31 : -1);
  LANES(l + DPP(0, l, 0x121, 15, 15, true), l + l / 16 * 16 + (l + 15) % 16);
}

__global__ void coordinates(u32 *visits) {
  u32 x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  u32 z = blockIdx.z * blockDim.z + threadIdx.z;
  visits[(z * 12 + y) * 10 + x] += 1 + __syncthreads_count(threadIdx.z == 2);
}

void three_dimensions() {
  u32 *visits = shared<u32>(10 * 12 * 14);
  coordinates<<<dim3(2, 4, 2), dim3(5, 3, 7)>>>(visits);
  finish();
  for (int i = 0; i < 10 * 12 * 14; i++) EXPECT(visits[i] == 16);
}

// The last wave goes first, so each of the others spins before its turn comes.
__global__ void relay_between_waves(u32 *order) {
  __shared__ volatile u32 turn;
  if (threadIdx.x == 0) turn = 0;
  __syncthreads();
  u32 mine = 3 - threadIdx.x / 64;
  if (threadIdx.x % 64 == 0) {
    while (turn != mine) {}
    order[mine] = threadIdx.x;
    turn = mine + 1;
  }
}

__global__ void rotate_across_grid(u32 *values) {
  auto grid = cooperative_groups::this_grid();
  for (int step = 0; step < 3; step++) {
    u32 next = values[(grid.thread_rank() + blockDim.x) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
    grid.sync();
  }
}

__global__ void answer_host(u32 *flags) {
  __atomic_store_n(&flags[0], 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST) == 0) __builtin_amdgcn_s_sleep(1);
  flags[2] = flags[1] + 1;
}

void waiting() {
  u32 *order = shared<u32>(4);
  relay_between_waves<<<1, 256>>>(order);
  finish();
  EXPECT(order[0] == 192 && order[1] == 128 && order[2] == 64);

  u32 *values = shared<u32>(8 * 128);
  for (u32 i = 0; i < 8 * 128; i++) values[i] = i;
  void *arguments[] = {&values};
  HIP(hipLaunchCooperativeKernel(rotate_across_grid, 8, 128, arguments, 0, nullptr));
  finish();
  for (u32 i = 0; i < 8 * 128; i++) EXPECT(values[i] == (i + 3 * 128) % (8 * 128));

  u32 *flags = shared<u32>(3);
  answer_host<<<1, 1>>>(flags);
  while (__atomic_load_n(&flags[0], __ATOMIC_SEQ_CST) == 0) {}
  __atomic_store_n(&flags[1], 41, __ATOMIC_SEQ_CST);
  finish();
  EXPECT(flags[2] == 42);
}

__global__ void wait_for_clocks(i64 *elapsed) {
  i64 cycles = clock64(), ticks = wall_clock64();
  while (wall_clock64() - ticks < 1000) {}
  *elapsed = clock64() - cycles;
}

// Device printf is a call to the host, which answers with the number of characters.
__global__ void greet(int *length) { *length = printf("%s %d %.1f\n", "lane", 7, 2.5); }

void host_services() {
  i64 *elapsed = shared<i64>(1);
  int *length = shared<int>(1);
  wait_for_clocks<<<1, 1>>>(elapsed);
  greet<<<1, 1>>>(length);
  finish();
  EXPECT(*elapsed >= 1000);
  EXPECT(*length == strlen("lane 7 2.5\n"));
}

int main() {
  shuffles_and_votes();
  three_dimensions();
  waiting();
  host_services();
  return verdict();
}
