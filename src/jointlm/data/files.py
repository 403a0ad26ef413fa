"""Which reader serves which file, and which options it takes."""

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from jointlm.data.columns import MISSING
from jointlm.data.delimited import Dialect, open_text
from jointlm.data.foreign import Feather, Sheet, StataOrSas, open_rds, reading
from jointlm.data.source import Source
from jointlm.errors import DataError, listing

_FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], "Feather"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "Excel"),
    **dict.fromkeys([".sas7bdat", ".xpt"], "SAS"),
    ".dta": "Stata",
    ".rds": "RDS",
}
_OPTIONS = {
    "text": {"sep", "decimal", "encoding", "skip", "na"},
    "Excel": {"sheet", "decimal", "skip", "na"},
    "Stata": {"encoding", "na"},
    "SAS": {"encoding"},
    "RDS": {"encoding"},
}
_UNREAD = {".rda", ".rdata", ".sav", ".json", ".jsonl", ".pkl", ".pickle"}


def open_file(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    na: str | Iterable[str] | None = None,
) -> Source:
    """Open a data file, whose suffix gives its format; any other suffix, and `-` (standard input), mean CSV or TSV.

    `sep` is the character between cells, `decimal` the one inside numbers, `skip` the number of lines above the header,
    and `sheet` a name or a number from 1. `na` lists the cells that mean missing besides empty ones, in place of NA;
    for Stata, the value labels that do.
    """
    name = os.fspath(path)
    kind = format_of(name)
    given = {"sep": sep, "decimal": decimal, "encoding": encoding, "skip": skip, "sheet": sheet, "na": na}
    if idle := [key for key, value in given.items() if value is not None and key not in _OPTIONS.get(kind, ())]:
        raise DataError(f"{listing(idle)} cannot be set for {kind} files such as {name}.")
    sep = "\t" if sep in ("\\t", "tab") else sep
    _check(sep, decimal, skip)
    missing = MISSING if na is None else ("", *map(str, [na] if isinstance(na, str | int | float) else na))
    dialect = Dialect(sep, decimal, encoding, skip or 0, missing)
    with reading(name):
        if name == "-":
            return _standard_input(dialect)
        path = Path(name).expanduser().absolute()
        if kind == "text":
            return (open_text if path.is_file() else _from_pipe)(path, name, dialect)
        if kind == "Excel":
            return Sheet(path, name, sheet, dialect)
        if kind in ("Stata", "SAS"):
            return StataOrSas(path, name, encoding, None if na is None else missing)
        return _typed(kind, path, name, encoding)


def format_of(name: str) -> str:
    if name == "-":
        return "text"
    if re.match(r"\w\w+://", name):
        raise DataError(f"jointlm reads only local files. Download {name} first, or pass it as a frame.")
    path = Path(os.path.expanduser(name))
    if not name or not os.path.exists(path):
        raise DataError(f"there is no file {name[:200]!r}.")
    if path.suffix.lower() in _UNREAD:
        raise DataError(f"jointlm does not read {path.suffix} files. Save the table as CSV, Parquet or RDS.")
    return "Parquet" if path.is_dir() else _FORMATS.get(path.suffix.lower(), "text")


def _check(sep: object, decimal: object, skip: object) -> None:
    if sep is not None and not (isinstance(sep, str) and re.fullmatch(r"[\t !#-~]", sep)):
        raise DataError(f"sep must be one character, such as ';' or 'tab', not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}.")
    if skip is not None and not (isinstance(skip, int) and skip >= 0):
        raise DataError(f"skip must be a number of lines, not {skip!r}.")


def _typed(kind: str, path: Path, name: str, encoding: str | None) -> Source:
    if kind == "Parquet":
        from jointlm.data.parquet import Parquet

        return Parquet(path, name).held_if_small()
    return Feather(path, name) if kind == "Feather" else open_rds(path, name, encoding)


def _standard_input(dialect: Dialect) -> Source:
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("'-' means standard input, but nothing is piped in.")
    return _from_pipe(None, "standard input", dialect)


def _from_pipe(pipe: Path | None, name: str, dialect: Dialect) -> Source:
    """A pipe can be read only once, so it goes to a temporary file, which lives as long as the source."""
    folder = tempfile.TemporaryDirectory(prefix="jointlm-")
    path = Path(folder.name, "input")
    try:
        with path.open("wb") as copy, pipe.open("rb") if pipe else nullcontext(sys.stdin.buffer) as stream:
            shutil.copyfileobj(stream, copy)
        source = open_text(path, name, dialect)
    except BaseException:
        folder.cleanup()
        raise
    weakref.finalize(source, folder.cleanup)
    return source
