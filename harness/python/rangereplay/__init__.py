"""Marks ranges for the rangereplay GPU profiler, and loads its results."""

from ._ranges import range
from ._results import LoadError, Results, load

__all__ = ["LoadError", "Results", "load", "range"]
