// Integer arithmetic of every width, on the vector and the scalar ALU.
#include "check.h"

#include <algorithm>

using u16x2 = u16 __attribute__((ext_vector_type(2)));
using i16x2 = i16 __attribute__((ext_vector_type(2)));
using u8x4 = u8 __attribute__((ext_vector_type(4)));
using i8x4 = i8 __attribute__((ext_vector_type(4)));

template <class T> __host__ __device__ T divisor(T b) { return b == 0 || b == T(-1) ? 3 : b; }

template <class T> __host__ __device__ u64 mix(u64 hash, T value) { return hash * 31 + u64(value); }
template <class T, class... Rest> __host__ __device__ u64 mix(u64 hash, T value, Rest... rest) {
  return mix(mix(hash, value), rest...);
}

template <class T> void arithmetic() {
  // Wrapping arithmetic is done on an unsigned type that is not promoted.
  using U = std::conditional_t<sizeof(T) == 8, u64, u32>;
  constexpr int TOP = 8 * sizeof(T) - 1;
  auto cases = integers<T>();
  SAME_ON_BOTH_UNITS(mix(0, T(U(a) + b), T(U(a) - b), T(U(a) * b + c), T(17 - U(a)), T(a & ~b | b ^ ~c)));
  SAME_ON_BOTH_UNITS(mix(0, T(U(a) << (b & TOP)), T(a >> (b & TOP)), T(a >> 3 & 15)));
  SAME_ON_BOTH_UNITS(mix(0, T(a / divisor(b)), T(a % divisor(b)), T(a / 7)));
  SAME_ON_BOTH_UNITS(mix(0, a < b, a <= c, b == c, a > T(1000), std::min(a, b), std::max(std::max(a, b), c),
                         std::min<T>(std::max<T>(a, 5), 100), a >= b ? a : c));
}

void bit_manipulation() {
  auto cases = integers<u64>();
  SAME_ON_BOTH_UNITS(mix(0, __builtin_popcountll(a), __builtin_popcount(b), a ? __builtin_clzll(a) : 64,
                         u32(b) ? __builtin_ctz(b) : 32, __builtin_ffsll(c), __builtin_clrsb(c)));
  SAME_ON_BOTH_UNITS(mix(0, __builtin_bitreverse32(a), __builtin_bitreverse64(b), __builtin_bswap64(c)));
  SAME_ON_BOTH_UNITS(mix(0, __builtin_rotateleft32(a, b), __builtin_rotateright64(a, c), __builtin_rotateleft64(b, 31)));
  SAME_ON_BOTH_UNITS(mix(0, i32(a << 7) >> 20, i8(b), i16(c >> 16), i64(a << 24) >> 24, u32(a) | 1u << (b & 31)));
  SAME_ON_BOTH_UNITS(mix(0, u64((unsigned __int128)a * b >> 64), i64(i32(a)) * i32(b) + c, i64(i32(a)) * i32(c) >> 32));
  SAME(mix(0, (a & 0xffffff) * (b & 0xffffff), i64(i32(a << 8) >> 8) * (i32(c << 8) >> 8)));
  SAME(mix(0, a + 0xfffffff0u, b & 0xffffffff80000000, i64(c) < -100000, c > 0x80000001u));
  EQUALS(__sad(i16(a), i16(b), u32(c)), u32(std::abs(i16(a) - i16(b)) + u32(c)));
}

void packed_and_saturating() {
  auto cases = integers<u32>();
  SAME(bits<u32>(bits<u16x2>(a) * bits<u16x2>(b).yx + bits<u16x2>(c) - u16(3)));
  SAME(bits<u32>(__builtin_elementwise_max(bits<i16x2>(a), bits<i16x2>(b)) >> (bits<i16x2>(c) & i16(15))));
  SAME(bits<u32>(bits<u8x4>(a) * bits<u8x4>(b).wzyx + bits<u8x4>(c)));
  SAME(bits<u32>(__builtin_elementwise_min(bits<i8x4>(a), bits<i8x4>(b))));
  SAME(mix(0, __builtin_elementwise_add_sat(a, b), __builtin_elementwise_sub_sat(i32(a), i32(c)),
           bits<u32>(__builtin_elementwise_add_sat(bits<i16x2>(a), bits<i16x2>(b)))));
  EQUALS(u32(__builtin_amdgcn_sdot4(a, b, c, false)),
         c + i8(a) * i8(b) + i8(a >> 8) * i8(b >> 8) + i8(a >> 16) * i8(b >> 16) + i8(a >> 24) * i8(b >> 24));
}

__host__ __device__ u32 collatz_steps(u64 n) {
  u32 steps = 0;
  for (; n > 1 && steps < 200; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

void divergent_loops() {
  auto cases = integers<u32>();
  SAME_ON_BOTH_UNITS(a & 1 ? collatz_steps(b) : collatz_steps(c % 100) + 1000);
}

int main() {
  arithmetic<u8>();
  arithmetic<i8>();
  arithmetic<u16>();
  arithmetic<i16>();
  arithmetic<u32>();
  arithmetic<i32>();
  arithmetic<u64>();
  arithmetic<i64>();
  bit_manipulation();
  packed_and_saturating();
  divergent_loops();
  return verdict();
}
