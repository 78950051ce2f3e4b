// Double precision.
#include "floats.h"

int main() {
  exact_operations<double>();
  from_integers<double>();
  library_functions<double>();
  auto cases = floats<double>(160);
  SAME(float(a));
  SAME(double(float(a)) * b);
  return verdict();
}
