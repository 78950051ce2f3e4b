"""A jitted function updates a donated buffer in place, and must give the same bits in a range as outside."""

import ctypes
import sys

import jax
import numpy


def update(state: jax.Array, weights: jax.Array) -> jax.Array:
    return 0.5 * state + jax.nn.softmax(jax.numpy.tanh(state @ weights))


def main() -> int:
    # JAX has no marker of its own. The profiler's library, already in the process, has one.
    markers = ctypes.CDLL(None)
    step = jax.jit(update, donate_argnums=0)
    generator = numpy.random.default_rng(0)
    start, weights = (generator.standard_normal((64, 64), dtype=numpy.float32) for _ in range(2))
    weights_on_gpu = jax.device_put(weights, jax.devices("gpu")[0])

    def evolve() -> numpy.ndarray:
        state = jax.device_put(start, jax.devices("gpu")[0])
        for _ in range(3):
            state = step(state, weights_on_gpu)
        return numpy.asarray(state)

    plain = evolve()
    markers.roctxRangePushA(b"work")
    marked = evolve()
    markers.roctxRangePop()
    same = numpy.array_equal(plain, marked)
    print("PASS" if same else "FAIL: the result differs inside the range")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
