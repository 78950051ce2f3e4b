// Single precision, its packed forms, and half precision.
#include "floats.h"

using f32x2 = float __attribute__((ext_vector_type(2)));
using f16x2 = _Float16 __attribute__((ext_vector_type(2)));

// The nearest half, by plain arithmetic, so that the host needs no support for the type.
float to_half(double value) {
  if (!std::isfinite(value)) return value;
  if (std::fabs(value) >= 65520) return std::copysign(INFINITY, value);
  double step = std::ldexp(1.0, std::max(std::ilogb(value), -14) - 10);
  return std::rint(value / step) * step;
}

__host__ __device__ u64 packed(float a, float b, float c) {
  f32x2 x = {a, b}, y = {b, c};
  f32x2 sum = __builtin_elementwise_fma(x, y.yx, -x.xx) * 2.0f + y * 3.7f - x;
  return sum.x != sum.x || sum.y != sum.y ? 0 : bits<u64>(sum);
}

__device__ float packed_halves(_Float16 a, _Float16 b, _Float16 c) {
  f16x2 x = {a, b}, y = {b, c}, result = x * y - x.yx;
  asm("" : "+v"(result));
  return float(result.x) + 3 * float(result.y);
}

void halves() {
  auto cases = floats<float>(18);
#define A to_half(a)
#define B to_half(b)
#define C to_half(c)
  EQUALS(float(_Float16(a)), A);
  EQUALS(float(_Float16(_Float16(a) + _Float16(b))), to_half(double(A) + B));
  EQUALS(float(_Float16(_Float16(a) / _Float16(b))), to_half(double(A) / B));
  EQUALS(float(__builtin_fmaf16(a, b, c)), to_half(double(A) * B + C));
  EQUALS(int(_Float16(a) < _Float16(b)), int(A < B));
  EQUALS(std::fma(float(_Float16(a)), -float(_Float16(b)), c), std::fma(A, -B, c));
  EQUALS(packed_halves(a, b, c),
         to_half(double(to_half(A * B)) - B) + 3 * to_half(double(to_half(B * C)) - A));
}

void fast_intrinsics() {
  auto cases = make_cases<float>({}, [](auto &random) { return 0.25 + random() % 1000 * 1e-3; });
  COMPARE(VECTOR, 16, __sinf(a) + __cosf(b), std::sin(a) + std::cos(b));
  COMPARE(VECTOR, 16, __expf(a) + __logf(b + 1), std::exp(a) + std::log(b + 1));
  COMPARE(VECTOR, 4, rsqrtf(a) + __fdividef(b, c), 1 / std::sqrt(a) + b / c);
}

int main() {
  exact_operations<float>();
  from_integers<float>();
  library_functions<float>();
  auto cases = floats<float>(30);
  SAME(packed(a, b, c));
  halves();
  fast_intrinsics();
  return verdict();
}
