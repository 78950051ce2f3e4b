"""Measures what a tool adds to a step that is bound by the host.

The host's speed wanders, so processes take turns on the same cores. Two processes of one program also differ
by a per cent or two for their whole lives, so there are many of each kind, in batches that fit the card.
"""

import contextlib
import math
import random
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

BATCHES, COPIES, ROUNDS = 4, 5, 30


class NotMeasured(Exception):
    """A process died, or ran without its tool."""


@dataclass
class Kind:
    prefix: Sequence[object]
    # What it writes to standard error only if the tool was in place.
    proof: str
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
    with contextlib.ExitStack() as stack:
        processes = []
        for kind, log in zip(kinds, logs, strict=True):
            words = [str(word) for word in [*kind.prefix, *program]]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stack.enter_context(log.open("w"))}
            processes.append(stack.enter_context(subprocess.Popen(words, cwd=folder, text=True, **pipes)))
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
    for _ in range(BATCHES):
        with tempfile.TemporaryDirectory() as folder:
            usual += run_batch(program, [native, *tools] * COPIES, shuffle, Path(folder))
    base = statistics.mean(native.paces)

    def excess(tool: Kind) -> tuple[float, float]:
        variance = sum(statistics.variance(kind.paces) / len(kind.paces) for kind in (native, tool))
        return statistics.mean(tool.paces) / base - 1, math.sqrt(variance) / base

    return statistics.median(usual) * base, [excess(tool) for tool in tools]
