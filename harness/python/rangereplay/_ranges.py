"""Ranges, through the C interface of the library that the command has already loaded."""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_process = ctypes.CDLL(None)
_PROFILED = hasattr(_process, "rangereplay_begin")
if _PROFILED:
    _process.rangereplay_begin.argtypes = [ctypes.c_uint64, ctypes.c_char_p]

_ids = itertools.count(1)


class _Entered(threading.local):
    """For each range that this thread is in, whether it began. A subscribed tool refuses nested ones."""

    def __init__(self) -> None:
        self.began: list[bool] = []


_entered = _Entered()


class range:
    """Names the GPU work of a `with` block or of a function. It does nothing without the profiler.

    Ranges nest. Leaving the outermost waits for its replay.
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError('a range needs a name, as in rangereplay.range("step")')
        self._name = name

    def __enter__(self) -> None:
        if _PROFILED:
            name = self._name.replace("\0", "\ufffd").encode(errors="backslashreplace")
            _entered.began.append(_process.rangereplay_begin(next(_ids), name) == 0)

    def __exit__(self, *_exception: object) -> None:
        # A generator may leave on another thread the block that it entered on this one.
        if _PROFILED and _entered.began and _entered.began.pop():
            _process.rangereplay_end()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        import inspect  # Slow to import, and needed only here.

        lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(test(function) for test in lazy):
            raise TypeError("a generator or coroutine returns before it does its work; put a `with` block inside it")
        if not _PROFILED:
            return function

        @functools.wraps(function)
        def marked(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return marked
