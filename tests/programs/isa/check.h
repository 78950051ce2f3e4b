// Runs the same expression on the device and on the host, over edge cases and seeded random values.
#pragma once

#include <hip/hip_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

#define HIP(call)                                                   \
  do {                                                              \
    if (hipError_t error = (call)) {                                \
      printf("FAIL %s: %s\n", #call, hipGetErrorName(error));       \
      exit(1);                                                      \
    }                                                               \
  } while (0)

#define EXPECT(condition) expect(condition, #condition, __LINE__)

inline int failures;

inline bool expect(bool holds, const char *what, int line) {
  if (!holds && failures++ < 50) printf("line %d: %s\n", line, what);
  return holds;
}

inline int verdict() {
  puts(failures ? "FAIL" : "PASS");
  return failures != 0;
}

// Zeroed memory that both sides use.
template <class T> T *shared(size_t count) {
  void *memory;
  HIP(hipHostMalloc(&memory, count * sizeof(T)));
  return static_cast<T *>(memset(memory, 0, count * sizeof(T)));
}

inline void finish() {
  HIP(hipGetLastError());
  HIP(hipDeviceSynchronize());
}

template <class To, class From> __host__ __device__ To bits(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T> struct Case {
  T a, b, c;
};

// Not a multiple of the wave size, so that the last wave is partial.
constexpr int CASES = 1000;

// Every pair of the edges, then values from `draw`.
template <class T, class Draw> const Case<T> *make_cases(const std::vector<T> &edges, Draw draw) {
  std::mt19937_64 random(1);
  Case<T> *cases = shared<Case<T>>(CASES);
  for (size_t i = 0, n = edges.size(); i < CASES; i++) {
    cases[i] = i < n * n ? Case<T>{edges[i / n], edges[i % n], edges[random() % n]}
                         : Case<T>{T(draw(random)), T(draw(random)), T(draw(random))};
  }
  return cases;
}

template <class T> const Case<T> *integers() {
  using Limits = std::numeric_limits<T>;
  return make_cases<T>({0, 1, 2, 7, 31, 32, 63, 64, T(-1), T(-2), T(255), T(0x8000), T(0xffffff),
                        T(1ull << 31), T(1ull << 32), Limits::min(), Limits::max()},
                       [](auto &random) { return i64(random()) >> (random() % 2 * (random() % 64)); });
}

// Random values have magnitudes from 2^-range to 2^range.
template <class T> const Case<T> *floats(int range) {
  using Limits = std::numeric_limits<T>;
  return make_cases<T>({0, -T(0), 1, -1, 0.5, 2, 2.5, -3.5, T(0.1), 100, Limits::min(), Limits::max(),
                        Limits::denorm_min(), -Limits::min() / 3, Limits::infinity(),
                        -Limits::infinity(), Limits::quiet_NaN()},
                       [=](auto &random) {
                         return std::ldexp(i64(random()) * 0x1p-63, int(random() % (2 * range)) - range);
                       });
}

// A case for each lane uses the vector ALU. A case for each workgroup lets the compiler use the scalar one.
enum Unit { VECTOR, SCALAR };

template <Unit unit, class T, class R, class F>
__global__ void apply(const Case<T> *__restrict__ cases, R *__restrict__ results, F f) {
  u32 i = unit == SCALAR ? blockIdx.x : blockIdx.x * 128 + threadIdx.x;
  if (i < CASES) results[i] = f(cases[i].a, cases[i].b, cases[i].c);
}

template <class R> bool agree(R device, R host, int ulps) {
  if (memcmp(&device, &host, sizeof(R)) == 0) return true;
  if constexpr (std::is_floating_point_v<R>) {
    if (std::isnan(device) && std::isnan(host)) return true;
    R ulp = std::fabs(host - std::nextafter(host, R(0)));
    ulp = std::fmax(ulp, std::numeric_limits<R>::denorm_min());
    return ulps > 0 && std::isfinite(host) && std::fabs(device - host) <= ulps * ulp;
  }
  return false;
}

template <Unit unit, class T, class Device, class Host>
void compare(const char *text, int line, const Case<T> *cases, int ulps, Device device, Host host) {
  using R = decltype(host(T(), T(), T()));
  static R *results = shared<R>(CASES);
  apply<unit><<<unit == SCALAR ? CASES : (CASES + 127) / 128, unit == SCALAR ? 1 : 128>>>(cases, results, device);
  finish();
  for (int i = 0; i < CASES; i++) {
    auto [a, b, c] = cases[i];
    if (!expect(agree(results[i], host(a, b, c), ulps), text, line)) {
      printf("  %s unit, (%.17g, %.17g, %.17g): device %.17g, host %.17g\n", unit == SCALAR ? "scalar" : "vector",
             double(a), double(b), double(c), double(results[i]), double(host(a, b, c)));
      return;
    }
  }
}

// These use the `cases` in scope, whose values the expression sees as a, b and c.
#define OF_ABC(side, ...) [] side(decltype(cases->a) a, decltype(cases->a) b, decltype(cases->a) c) { return __VA_ARGS__; }
#define COMPARE(unit, ulps, device, host) \
  compare<unit>(#device, __LINE__, cases, ulps, OF_ABC(__device__, device), OF_ABC(, host))
#define SAME(...) COMPARE(VECTOR, 0, (__VA_ARGS__), (__VA_ARGS__))
#define SAME_ON_BOTH_UNITS(...) (SAME(__VA_ARGS__), COMPARE(SCALAR, 0, (__VA_ARGS__), (__VA_ARGS__)))
#define CLOSE(ulps, ...) COMPARE(VECTOR, ulps, (__VA_ARGS__), (__VA_ARGS__))
#define EQUALS(device, host) COMPARE(VECTOR, 0, device, host)
