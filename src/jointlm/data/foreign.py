"""Files that are read into memory: those of Feather, Excel, Stata, SAS and R."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointlm.data.arrow import as_polars_means, to_frame
from jointlm.data.cells import TOP_ROWS, Cells, decimal_mark, find_header, refuse_totals
from jointlm.data.columns import iso, series_array, to_arrow
from jointlm.data.delimited import Dialect
from jointlm.data.frames import PandasFrame
from jointlm.data.memory import InMemory
from jointlm.data.source import Column, Role, Source
from jointlm.data.streamed import Stamp
from jointlm.errors import DataError, JointlmError, listing
from jointlm.extras import require

_LAST_ROWS = 1000  # of a sheet, in which a row of totals stands out


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Each library has its own exceptions for a damaged file, and lets others through."""
    try:
        yield
    except JointlmError:
        raise
    except Exception as error:
        raise DataError(f"cannot read {file}: {error or type(error).__name__}") from error


class Feather(InMemory):
    def __init__(self, path: Path, file: str) -> None:
        self._path, self._file, self._stamp = path, file, Stamp([path], file)
        first = self._read([0])
        with pa.OSFile(str(path)) as stream:
            super().__init__(pa.ipc.open_file(stream).schema.names)
        self.size = len(first)

    def _read(self, positions: Sequence[int]) -> Any:
        with self._stamp.unchanged(), reading(str(self._file)), pa.OSFile(str(self._path)) as stream:
            return pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=list(positions))).read_all()

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        stored = sorted(set(positions))
        columns = dict(zip(stored, as_polars_means(self._read(stored)).columns, strict=True))
        return [columns[position] for position in positions]

    def frame(self) -> pd.DataFrame:
        return to_frame(self._read(range(self._header.width)))


class Sheet(InMemory):
    """A spreadsheet's cells are typed one by one, and often wrongly, so they are read as those of a CSV file are."""

    def __init__(self, path: Path, file: str, sheet: str | int | None, dialect: Dialect) -> None:
        with require("python_calamine", "excel").CalamineWorkbook.from_path(path) as book:
            name = _sheet_name(book.sheet_names, sheet, file)
            contents = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        grid = np.array(contents, dtype=object, ndmin=2)
        filled = grid != ""
        rows = dialect.skip + np.flatnonzero(filled[dialect.skip :].any(axis=1))
        grid[~filled] = None
        grid = grid[rows][:, filled[rows].any(axis=0)]
        at, self._names = find_header([_as_text(row).fill_null("").to_pylist() for row in grid[:TOP_ROWS]], file)
        super().__init__(self._names)
        self._grid, self._rows, self._file = grid[at + 1 :], rows[at + 1 :] + 1, f"sheet {name!r} of {file}"
        self._reader = self._cells = Cells(dialect.missing)
        self._decimal = dialect.decimal or decimal_mark(c for c in self._grid[:TOP_ROWS].flat if isinstance(c, str))
        self.size = len(self._grid)
        refuse_totals([_as_text(column) for column in self._grid[-_LAST_ROWS:].T], self._file)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        columns = [_as_text(self._grid[:, position]) for position in positions]
        if self._decimal == ".":
            return columns
        return [pc.replace_substring_regex(cells, r"^(\s*[-+]?\d*),(\d+\s*)$", r"\1.\2") for cells in columns]

    def where(self, position: int) -> str:
        return f"row {self._rows[position]} of {self._file}"

    def frame(self) -> pd.DataFrame:
        return self._cells.frame(self._names, self._arrays(range(len(self._names))))


def _sheet_name(names: Sequence[str], sheet: str | int | None, file: str) -> str:
    if isinstance(sheet, str) and sheet in names:
        return sheet
    numbered = {str(number): name for number, name in enumerate(names, start=1)}
    if (name := numbered.get("1" if sheet is None else str(sheet))) is None:
        raise DataError(f"{file} has no sheet {sheet!r}. Its sheets, counted from 1, are {listing(map(repr, names))}.")
    return name


def _as_text(cells: Any) -> Any:
    values = to_arrow(cells)
    return iso(values) if pa.types.is_temporal(values.type) else values.cast(pa.string())


class StataOrSas(InMemory):
    """Read by ReadStat, which makes every kind of missing value (`.a` too) NaN."""

    def __init__(self, path: Path, file: str, encoding: str | None, missing: Sequence[str] | None) -> None:
        """`missing` lists the value labels that mean missing, if the user has said which."""
        self._missing = missing
        self._path, self._file, self._encoding, self._stamp = path, file, encoding, Stamp([path], file)
        about = self._read(metadataonly=True)[1]
        known = {"", *(text for labels in about.variable_value_labels.values() for text in labels.values())}
        if unknown := [repr(text) for text in missing or () if text not in known]:
            raise DataError(f"for Stata, na lists value labels, and {file} has no label {listing(unknown)}.")
        super().__init__(about.column_names)
        self._value_labels = about.variable_value_labels
        self.size = len(self._read(usecols=list(self.names[:1]))[0]) if about.number_rows is None else about.number_rows

    def _read(self, **options: Any) -> Any:
        suffix = self._path.suffix.lower()
        library = require("pyreadstat", "stata" if suffix == ".dta" else "sas")
        read = {".dta": library.read_dta, ".sas7bdat": library.read_sas7bdat, ".xpt": library.read_xport}[suffix]
        with self._stamp.unchanged(), reading(str(self._file)):
            return read(str(self._path), encoding=self._encoding, **options)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        frame = self._read(usecols=[self.names[position] for position in positions])[0]
        return [frame[self.names[position]] for position in positions]

    def _convert(self, values: Any, name: str, role: Role) -> Column:
        values = self._with_labels(values, name)
        used = [] if role != "value" or values.dtype == "category" else self._labels_in(values, name)
        if used and self._missing is None:
            raise DataError(
                f"only some values of column {name!r} have labels ({listing(used)}), and they may mean missing. "
                "Read the file with na=[the labels that do], or if none does with na=['']."
            )
        return super()._convert(series_array(values), name, role)

    def _labels_in(self, values: "pd.Series[Any]", name: str) -> list[str]:
        labels = self._value_labels.get(name, {})
        return [f"{code} = {text!r}" for code, text in labels.items() if (values == code).any()]

    def _with_labels(self, values: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
        labels = self._value_labels.get(name, {})
        lost = [code for code, text in labels.items() if text and text in (self._missing or ())]
        kept = {code: text for code, text in labels.items() if code not in lost}
        return _labelled(values.mask(values.isin(lost)), kept)

    def frame(self) -> pd.DataFrame:
        frame = self._read()[0]
        return pd.DataFrame({name: self._with_labels(frame[name], name) for name in frame})


def _labelled(values: "pd.Series[Any]", labels: Mapping[Any, str]) -> "pd.Series[Any]":
    """A factor in the order of the codes, if every value has a label. Codes that share a label stay apart."""
    codes = sorted(code for code in labels if not isinstance(code, str))  # the others label missing values
    if not codes or not values.dropna().isin(codes).all():
        return values
    levels = [labels[code] for code in codes]
    if len(set(levels)) < len(levels):
        levels = [f"{code} {level}" for code, level in zip(codes, levels, strict=True)]
    return pd.Series(pd.Categorical.from_codes(pd.Index(codes).get_indexer(pd.Index(values)), pd.Index(levels)))


def open_rds(path: Path, file: str, encoding: str | None) -> Source:
    rdata = require("rdata", "rds")
    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": lambda columns, about: rdata.conversion.dataframe_constructor(_flat(columns), about),
        # Left alone, these would arrive as the bare numbers that R keeps them in.
        "Date": lambda days, _: pd.to_datetime(np.ma.filled(days.astype(float), np.nan), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(np.ma.filled(seconds.astype(float), np.nan), unit="s"),
        "integer64": lambda bits, _: pd.arrays.IntegerArray(bits.view(np.int64), bits.view(np.int64) == -(2**63)),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor")  # a tibble falls back to a data frame, and so on
        frame = rdata.read_rds(path, constructor_dict=classes, default_encoding=encoding or "utf-8")
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"{file} holds no data frame. Save one in R with saveRDS(as.data.frame(x), file).")
    numbered = pd.api.types.is_integer_dtype(frame.index)
    return PandasFrame(frame.reset_index(drop=True) if numbered else frame, file)


def _flat(columns: Mapping[str, Any]) -> dict[str, Any]:
    """`d$z <- scale(d$x)` leaves a matrix of one column in a data frame."""
    return {
        name: np.ma.ravel(values) if getattr(values, "shape", ())[1:] == (1,) else values
        for name, values in columns.items()
    }
