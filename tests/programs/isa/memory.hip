// Loads, stores and atomics in global memory, LDS and scratch, and calls.
#include "check.h"

#include <algorithm>

constexpr int THREADS = 200;

struct __attribute__((packed)) Record {
  i8 tag;
  i16 small;
  u32 triple[3];
  u64 wide;
};

__host__ __device__ void rewrite(const Record &from, Record &to) {
  to = from;
  to.wide += i64(from.tag) * from.small;
  to.small = from.triple[1] >> 16;
}

__global__ void reverse_through_lds(const Record *in, Record *out) {
  __shared__ Record staged[THREADS];
  rewrite(in[threadIdx.x], staged[threadIdx.x]);
  __syncthreads();
  rewrite(staged[THREADS - 1 - threadIdx.x], out[threadIdx.x]);
}

void unaligned_records() {
  Record *in = shared<Record>(THREADS), *out = shared<Record>(THREADS + 1);
  std::generate_n(reinterpret_cast<u8 *>(in), THREADS * sizeof(Record), std::mt19937(1));
  reverse_through_lds<<<1, THREADS>>>(in, out);
  finish();
  for (int i = 0; i < THREADS; i++) {
    Record once, twice;
    rewrite(in[THREADS - 1 - i], once);
    rewrite(once, twice);
    EXPECT(memcmp(&out[i], &twice, sizeof twice) == 0);
  }
  EXPECT(out[THREADS].tag == 0);
}

template <class T> __global__ void neighbours(const T *in, T *out) {
  extern __shared__ uint4 dynamic[];
  T *tile = reinterpret_cast<T *>(dynamic);
  u32 i = threadIdx.x;
  tile[i] = in[i];
  tile[i + 128] = in[i + 128];
  __syncthreads();
  out[i] = tile[i + 1] + tile[i + 2] + tile[i + 64] + tile[i + 128];
}

template <class T> void dynamic_lds() {
  T *in = shared<T>(256), *out = shared<T>(128);
  std::generate_n(reinterpret_cast<u8 *>(in), 256 * sizeof(T), std::mt19937(2));
  neighbours<<<1, 128, 256 * sizeof(T)>>>(in, out);
  finish();
  for (int i = 0; i < 128; i++) EXPECT(out[i] == T(in[i + 1] + in[i + 2] + in[i + 64] + in[i + 128]));
}

struct Totals {
  u64 wide_sum, wide_max, swapped;
  double double_sum;
  float float_sum, float_max;
  u32 tickets, ticket_sum, ring, flags, parity;
  i32 lowest;
};

__device__ __forceinline__ void contribute(Totals *totals, u32 i) {
  atomicAdd(&totals->wide_sum, u64(i) << 28);
  atomicMax(&totals->wide_max, u64(i * 7 % THREADS) << 33);
  for (u64 seen = 0, old; (old = atomicCAS(&totals->swapped, seen, seen + (1ull << 31))) != seen;) seen = old;
  unsafeAtomicAdd(&totals->double_sum, i * 0.5);
  unsafeAtomicAdd(&totals->float_sum, i * 0.25f);
  atomicMax(&totals->float_max, float(i));
  atomicAdd(&totals->ticket_sum, atomicAdd(&totals->tickets, 1));
  atomicInc(&totals->ring, 6);
  atomicOr(&totals->flags, 1u << i % 20);
  atomicXor(&totals->parity, i + 1);
  atomicMin(&totals->lowest, 5 - i32(i));
}

// Not inlined, so that it takes a flat address.
__device__ __noinline__ void contribute_anywhere(Totals *totals, u32 i) { contribute(totals, i); }

__global__ void atomics(Totals *out) {
  __shared__ Totals local[2];
  if (threadIdx.x < 2) local[threadIdx.x] = {};
  __syncthreads();
  contribute(&out[0], threadIdx.x);
  contribute(&local[0], threadIdx.x);
  contribute_anywhere(&out[1], threadIdx.x);
  contribute_anywhere(&local[1], threadIdx.x);
  __syncthreads();
  if (threadIdx.x < 2) out[2 + threadIdx.x] = local[threadIdx.x];
}

void atomics_in_every_space() {
  constexpr u64 SUM = THREADS * (THREADS - 1) / 2;
  Totals *all = shared<Totals>(4);
  atomics<<<1, THREADS>>>(all);
  finish();
  for (Totals *t = all; t < all + 4; t++) {
    EXPECT(t->wide_sum == SUM << 28 && t->wide_max == u64(THREADS - 1) << 33);
    EXPECT(t->swapped == u64(THREADS) << 31);
    EXPECT(t->double_sum == SUM * 0.5 && t->float_sum == SUM * 0.25f && t->float_max == THREADS - 1);
    EXPECT(t->tickets == THREADS && t->ticket_sum == SUM && t->ring == THREADS % 7);
    EXPECT(t->flags == 0xfffff && t->parity == THREADS && t->lowest == 6 - THREADS);
  }
}

// Small arrays stay in registers that are indexed at run time; large ones go to scratch.
template <class T, int SIZE> __host__ __device__ u32 private_array(u32 a, u32 b, u32 c) {
  T values[SIZE];
  for (int i = 0; i < SIZE; i++) values[i] = a * i + b;
  values[b % SIZE] = c;
  return u32(values[a % SIZE]) - u32(values[c % SIZE]);
}

__host__ __device__ __attribute__((noinline)) void descend(u32 depth, u32 *total) {
  u32 mine = depth;
  if (depth > 0) descend(depth - 1, &mine);
  *total = *total * 3 + mine;
}

__host__ __device__ u32 recursion(u32 depth, u32 total) {
  descend(depth, &total);
  return total;
}

__host__ __device__ __attribute__((noinline)) u32 twice(u32 x) { return 2 * x; }
__host__ __device__ __attribute__((noinline)) u32 squared(u32 x) { return x * x; }

void private_memory_and_calls() {
  auto cases = integers<u32>();
  SAME_ON_BOTH_UNITS(private_array<u32, 16>(a, b, c));
  SAME(private_array<i16, 300>(a, b, c));
  SAME(private_array<u64, 100>(a, b, c));
  SAME(recursion(a % 8, b));
  SAME((a & 1 ? twice : squared)(b));
}

int main() {
  unaligned_records();
  dynamic_lds<i8>();
  dynamic_lds<u16>();
  dynamic_lds<u32>();
  dynamic_lds<u64>();
  dynamic_lds<uint4>();
  atomics_in_every_space();
  private_memory_and_calls();
  return verdict();
}
