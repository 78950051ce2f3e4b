"""CuPy compiles its kernels inside the range. Integers keep the comparison with NumPy exact."""

import sys
from typing import Any

import cupy
import numpy
from cupy.cuda import nvtx


def evolve(library: Any) -> Any:
    values = library.asarray(numpy.arange(4096, dtype=numpy.int64))
    for k in range(1, 4):
        values *= 3
        values += k
        values[:64] += values.reshape(64, 64).sum(axis=1)
    return values


def main() -> int:
    nvtx.RangePush("work")
    found = evolve(cupy)
    nvtx.RangePop()
    same = numpy.array_equal(found.get(), evolve(numpy))
    print("PASS" if same else "FAIL: CuPy's result differs from NumPy's")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
