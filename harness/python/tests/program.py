"""A program that reaches HIP through a library of its own, as frameworks do.

usage: program.py LIBRARY exits|killed [NAME_OF_AN_EMPTY_RANGE...]
"""

import contextlib
import ctypes
import multiprocessing
import os
import sys

import rangereplay

library = ctypes.CDLL(sys.argv[1])


@rangereplay.range("decorated")
def step(workgroups: int) -> int:
    result: int = library.launch(workgroups)
    return result


def worker() -> None:
    with rangereplay.range("worker"):
        assert library.launch(5) == 5


def main() -> None:
    # The child ends with os._exit.
    child = multiprocessing.get_context("fork").Process(target=worker)
    child.start()
    child.join()
    assert child.exitcode == 0

    library.launch(1)
    with rangereplay.range("outer"):
        assert step(2) == 5
        library.launch(3)
    with contextlib.suppress(KeyError), rangereplay.range("left by an error"):
        library.launch(4)
        raise KeyError
    assert library.launch_in_roctx_range(6) == 0
    for name in sys.argv[3:]:
        with rangereplay.range(name):
            pass
    assert library.launch(1) == 3 * (3 * (3 * 18 + 4) + 6) + 1
    if sys.argv[2] == "killed":
        os.kill(os.getpid(), 9)


main()
