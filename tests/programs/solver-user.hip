// Calls the library of solver.hip: once outside any range, then twice in a range with a hostile name.
#include "test.h"

#include <vector>

extern "C" void solver_prepare(float *values);
extern "C" void solver_solve(float bias);

int main() {
    std::vector<float> values(256);
    for (unsigned at = 0; at < values.size(); at++) values[at] = at;
    float *memory = device_zeros<float>(values.size());
    CHECK(hipMemcpy(memory, values.data(), values.size() * sizeof(float), hipMemcpyHostToDevice));
    {
        Range range("nothing");
        solver_prepare(memory);
    }
    solver_solve(1);
    {
        Range range("solve $(touch owned); 'twice'");
        solver_solve(2);
        solver_solve(3);
    }
    EXPECT(fetch(memory + 20) == (((20 + 7.f) / 3 + 109) / 3 + 211) / 3);
    return pass();
}
