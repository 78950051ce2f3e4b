"""The package against the real command, on the software GPU. `scripts/test` puts the command on PATH."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import rangereplay

HERE = Path(__file__).parent
ODD_NAMES = ["7", "NA", "", "=1+1", "'=1+1", "'quoted", 'a "b", c\né']


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("library") / "libsteps.so"
    subprocess.run([HERE.parents[2] / "scripts/hipcc", HERE / "steps.hip", "-shared", "-fPIC", "-o", path], check=True)
    return path


def profile(library: Path, directory: Path, *arguments: str) -> int:
    options = ["--softgpu=8", "--marked", "--pmc", "SQ_WAVES", "-f", "json", "-d", str(directory)]
    program = [sys.executable, str(HERE / "program.py"), str(library), *arguments]
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent)}
    return subprocess.run(["rangereplay", "profile", *options, "--", *program], env=environment, timeout=60).returncode


@pytest.fixture(scope="module")
def run(library: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("a run")
    assert profile(library, directory, "exits", *ODD_NAMES) == 0
    return directory


def test_each_range_has_its_own_counters(run: Path) -> None:
    results = rangereplay.load(run)
    named = results.counters.merge(results.ranges, on=["Process_Id", "Range_Id"])
    waves = dict(zip(named["Range_Name"], named["Counter_Value"], strict=True))
    assert waves == {"decorated": 2, "outer": 3, "left by an error": 4, "worker": 5, "roctx": 6}
    assert list(results.kernels["Kernel_Name"]) == ["advance()"] * 5
    assert results.ranges.set_index("Range_Name")["Dispatch_Count"]["outer"] == 2
    assert list(results.agents["Simulated"]) == [1, 1]


def test_names_stay_the_text_that_they_were(run: Path) -> None:
    ranges = rangereplay.load(run).ranges
    assert list(ranges[ranges["Status"] == "empty"]["Range_Name"]) == ODD_NAMES


def test_arrow_and_pandas_hold_the_same(run: Path) -> None:
    frames, tables = rangereplay.load(run), rangereplay.load(run, "arrow")
    assert tables.counters.to_pylist() == frames.counters.to_dict("records")
    assert tables.ranges["Range_Name"].to_pylist() == list(frames.ranges["Range_Name"])


def test_loading_leaves_the_directory_as_it_was(run: Path) -> None:
    before = sorted(run.rglob("*"))
    rangereplay.load(run)
    assert sorted(run.rglob("*")) == before


def test_a_killed_process_gives_what_it_finished_and_a_warning(library: Path, tmp_path: Path) -> None:
    assert profile(library, tmp_path, "killed") == 128 + 9
    with pytest.warns(UserWarning, match="cut short"):
        assert len(rangereplay.load(tmp_path).counters) == 5


def test_a_directory_with_no_results_is_named(tmp_path: Path) -> None:
    with pytest.raises(rangereplay.LoadError, match=f"{tmp_path} has no results"):
        rangereplay.load(tmp_path)


def test_without_the_profiler_a_range_does_nothing() -> None:
    def function() -> None: ...

    assert rangereplay.range("step")(function) is function
    with pytest.raises(KeyError), rangereplay.range("step"):
        raise KeyError


def test_what_would_mark_nothing_is_refused() -> None:
    def generator() -> Iterator[int]:
        yield 1

    with pytest.raises(TypeError, match="generator"):
        rangereplay.range("step")(generator)
    with pytest.raises(TypeError, match="needs a name"):
        rangereplay.range(generator)  # type: ignore[arg-type]
