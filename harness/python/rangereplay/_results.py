"""A run's results as tables. The command finds, checks and exports them; this reads its CSV."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

if TYPE_CHECKING:
    import pandas
    import pyarrow

Table = TypeVar("Table")

_FILES = ("counter_collection", "kernel_trace", "ranges", "agent_info")

# These stay text even if a range is named "7" or "NA".
_TEXT = ("Kernel_Name", "Range_Name", "Counter_Name", "Reason", "Uuid")

# The apostrophe that keeps a spreadsheet from running text as a formula.
_GUARD = r"^'('*(?:[\t\r]|\s*[=+\-@]))"


class LoadError(Exception):
    """There are no results to load, or they are damaged."""


@dataclass(frozen=True)
class Results(Generic[Table]):
    """The tables of one run, with the rows of all its processes and the columns of its CSV files."""

    counters: Table
    """One row for each counter of each dispatch."""
    kernels: Table
    """One row for each selected dispatch, replayed or not."""
    ranges: Table
    agents: Table


@overload
def load(directory: str | os.PathLike[str], tables: Literal["pandas"] = ...) -> Results[pandas.DataFrame]: ...
@overload
def load(directory: str | os.PathLike[str], tables: Literal["arrow"]) -> Results[pyarrow.Table]: ...
def load(directory: str | os.PathLike[str], tables: str = "pandas") -> Results[Any]:
    """Loads the newest run under `directory`, which is what `-d` named, whatever formats it wrote.

    What the command would warn of, such as a process that was cut short, becomes a warning.
    """
    read = {"pandas": _read_pandas, "arrow": _read_arrow}.get(tables)
    if read is None:
        raise ValueError(f'tables must be "pandas" or "arrow", not {tables!r}')
    with tempfile.TemporaryDirectory(prefix="rangereplay-") as scratch:
        _export(Path(directory).absolute(), scratch)
        return Results(*(read(sorted(Path(scratch).rglob(f"*_{name}.csv"))) for name in _FILES))


def _export(directory: Path, scratch: str) -> None:
    # The command of this package's own installation comes first. `pip install --target` puts it beside us.
    beside = str(Path(__file__).parent.parent / "bin")
    folders = [beside, sysconfig.get_path("scripts"), *os.get_exec_path(), sysconfig.get_path("scripts", "posix_user")]
    command = shutil.which("rangereplay", path=os.pathsep.join(folders))
    if command is None:
        raise LoadError("the rangereplay command is not on PATH")
    words = [os.path.abspath(command), "export", str(directory), "-d", ".", "-f", "csv"]
    done = subprocess.run(words, cwd=scratch, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode != 0:
        raise LoadError(done.stderr.strip())
    for line in done.stderr.splitlines():
        if line.startswith("rangereplay: ") and not line.startswith("rangereplay: wrote "):
            warnings.warn(line, stacklevel=3)


def _read_pandas(files: list[Path]) -> pandas.DataFrame:
    import pandas

    def read(file: Path) -> pandas.DataFrame:
        columns = pandas.read_csv(file, nrows=0).columns
        return pandas.read_csv(
            file,
            dtype={**dict.fromkeys(_TEXT, "string"), "Counter_Value": "float64"},
            keep_default_na=False,
            na_values={column: ["", "nan"] for column in columns if column not in _TEXT},
            # Without it, one missing timestamp would round all the others.
            dtype_backend="numpy_nullable",
        )

    frames = [read(file) for file in files]
    # A file with no rows says nothing of its columns' types.
    frame = pandas.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
    for column in frame.columns.intersection(list(_TEXT)):
        frame[column] = frame[column].str.replace(_GUARD, r"\1", regex=True)
    return frame


def _read_arrow(files: list[Path]) -> pyarrow.Table:
    import pyarrow
    from pyarrow import compute, csv

    parse = csv.ParseOptions(newlines_in_values=True)
    convert = csv.ConvertOptions(column_types={**dict.fromkeys(_TEXT, "string"), "Counter_Value": "float64"})
    tables = [csv.read_csv(file, parse_options=parse, convert_options=convert) for file in files]
    table = pyarrow.concat_tables(tables, promote_options="permissive")
    for position, column in enumerate(table.column_names):
        if column in _TEXT:
            table = table.set_column(position, column, compute.replace_substring_regex(table[column], _GUARD, r"\1"))
    return table
