// The checks that single and double precision share.
#pragma once

#include "check.h"

// Fusing would make the two sides round differently.
#pragma clang fp contract(off)

template <class T> __host__ __device__ T mantissa_plus_exponent(T value) {
  int exponent;
  T mantissa = std::frexp(value, &exponent);
  return std::isfinite(value) ? mantissa + T(exponent) : 0;
}

// Where the conversion to every integer type is defined.
template <class T> __host__ __device__ T below(T limit, T value) { return std::fabs(value) < limit ? value : 0; }

template <class T> void exact_operations() {
  auto cases = floats<T>(std::numeric_limits<T>::max_exponent);
  SAME(a + b);
  SAME(-std::fabs(a) * b - c * T(3.125));
  SAME(std::fma(a, b, -c));
  SAME(a / b);
  SAME(std::sqrt(a));
  SAME(std::fmod(a, b));
  SAME(std::copysign(a, b));
  SAME(std::nextafter(a, b));
  SAME(mantissa_plus_exponent(a));
  SAME(std::ldexp(a, int(bits<u32>(float(below<T>(1e30, b))) % 400) - 200));
  SAME((a < b) | (a <= c) << 1 | (a == b) << 2 | (a != c) << 3 | !(b > c) << 4 | std::isunordered(a, b) << 5);
  SAME(std::isnan(a) | std::isinf(a) << 1 | std::isfinite(b) << 2 | __builtin_isnormal(c) << 3 | std::signbit(a) << 4);

  cases = floats<T>(40);
  SAME(std::fmin(std::fmax(a, b), c) + 1);
  SAME(std::fmin(std::fmax(a * b, T(0)), T(1)) + 1);
  SAME(std::floor(a) + 3 * std::ceil(b) + 5 * std::trunc(c));
  SAME(std::rint(a) + 3 * std::round(b));
  SAME(u64(i32(below<T>(2e9, a))) + 3 * u32(below<T>(4e9, std::fabs(b))));
  SAME(u64(i64(below<T>(9e18, a))) + 3 * u64(below<T>(1e19, std::fabs(b))));
}

template <class T> void from_integers() {
  auto cases = integers<u64>();
  SAME(T(i32(a)) + T(u32(b)) + T(u8(c >> 8)));
  SAME(T(i64(a)));
  SAME(T(a));
}

// The limits allow for the error of both math libraries.
template <class T> void library_functions() {
  auto cases = floats<T>(7);
  CLOSE(3, std::exp(a));
  CLOSE(3, std::exp2(a));
  CLOSE(3, std::expm1(a));
  CLOSE(16, std::pow(a, b));
  CLOSE(5, std::tanh(a));
  CLOSE(16, std::erf(a));
  CLOSE(4, std::asin(a));
  CLOSE(16, std::tgamma(std::fabs(a)));
  cases = floats<T>(std::numeric_limits<T>::max_exponent);
  CLOSE(3, std::log(a));
  CLOSE(2, std::log1p(a));
  CLOSE(4, std::sin(a));
  CLOSE(4, std::cos(a));
  CLOSE(5, std::tan(a));
  CLOSE(6, std::atan2(a, b));
  CLOSE(6, std::cbrt(a));
  CLOSE(4, std::hypot(a, b));
}
