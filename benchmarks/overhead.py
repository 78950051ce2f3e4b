"""Measures what a tool adds to a step that is bound by the host.

The host's speed wanders, so processes take turns on the same cores. Two processes of one program also differ
by a per cent or two for their whole lives, so there are many of each kind, in batches that fit the card.
"""

import contextlib
import math
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

BATCHES, NATIVE_COPIES, ROUNDS = 3, 6, 30


class NotMeasured(Exception):
    """A process died, or ran without its tool."""


@dataclass
class Kind:
    prefix: Sequence[object]
    # What it writes to standard error only if the tool was in place.
    proof: str
    # In each batch.
    copies: int = NATIVE_COPIES
    # For each process, its step's time against the others' in the same round.
    paces: list[float] = field(default_factory=list)


def step(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise NotMeasured(f"{process.args!r} ended early")
    return float(line)


def run_batch(program: Sequence[object], kinds: list[Kind], shuffle: random.Random, folder: Path) -> list[float]:
    """Adds a pace for one process of each of `kinds`, and gives each round's median time."""
    logs = [folder / f"{number}.log" for number in range(len(kinds))]
    # The step uses no OpenMP, but setting it up does, and so many spinning pools would take most of the time.
    options = {"cwd": folder, "text": True, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    with contextlib.ExitStack() as stack:
        processes = []
        for kind, log in zip(kinds, logs, strict=True):
            words = [str(word) for word in [*kind.prefix, *program]]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stack.enter_context(log.open("w"))}
            processes.append(stack.enter_context(subprocess.Popen(words, **options, **pipes)))
        for process in processes:
            step(process)
        rounds = []
        for _ in range(ROUNDS):
            times = {}
            for process in shuffle.sample(processes, len(processes)):
                # The first step refills the caches that the other processes have used.
                step(process)
                times[process] = step(process)
            rounds.append(times)
        for process in processes:
            process.stdin.close()
    usual = [statistics.median(times.values()) for times in rounds]
    for kind, process, log in zip(kinds, processes, logs, strict=True):
        if kind.proof not in log.read_text():
            raise NotMeasured(f"{process.args!r} did not say {kind.proof!r}:\n{log.read_text()[-1500:]}")
        kind.paces.append(statistics.median(times[process] / time for times, time in zip(rounds, usual, strict=True)))
    return usual


def measure(program: Sequence[object], tools: list[Kind]) -> tuple[float, list[tuple[float, float]]]:
    """The native step's seconds, and each tool's excess with its standard error. `program` times a step a line."""
    native, shuffle, usual = Kind([], ""), random.Random(1), []
    kinds = [kind for kind in (native, *tools) for _ in range(kind.copies)]
    for batch in range(BATCHES):
        with tempfile.TemporaryDirectory() as folder:
            usual += run_batch(program, shuffle.sample(kinds, len(kinds)), shuffle, Path(folder))
        paces = [" ".join(f"{pace:.3f}" for pace in kind.paces[-kind.copies :]) for kind in (native, *tools)]
        print(f"batch {batch + 1} of {BATCHES}, each process's pace, native first: {' | '.join(paces)}")
    base = statistics.mean(native.paces)

    def excess(tool: Kind) -> tuple[float, float]:
        variance = sum(statistics.variance(kind.paces) / len(kind.paces) for kind in (native, tool))
        return statistics.mean(tool.paces) / base - 1, math.sqrt(variance) / base

    return statistics.median(usual) * base, [excess(tool) for tool in tools]
