"""Tables whose cells are all text, as in CSV: what a column's type is, and what a header looks like."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jointlm.data.columns import LOGICAL_LEVELS, MISSING, Reader, dates_error, is_long, to_arrow, to_numbers, to_text
from jointlm.data.memory import to_pandas
from jointlm.data.source import Coded, Column
from jointlm.data.strays import DATE
from jointlm.errors import DataError, listing

_LOGICAL = dict.fromkeys(["FALSE", "False", "false", "F"], 0) | dict.fromkeys(["TRUE", "True", "true", "T"], 1)
_TOTAL = re.compile(r"\s*(grand )?totals?\W*", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|\s*(sum|mean|average)\W*", re.IGNORECASE)  # elsewhere these are ratings
_THOUSANDS = r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$"
_NUMERAL = re.compile(r"-?[\d.,]+")
_FRACTION = re.compile(r"^ *[-+]?(?![1-9]\d{0,2}[.,]\d{3} *$)\d*([.,])\d+ *$", re.MULTILINE)  # not thousands

TOP_ROWS = 100  # in which the header and the decimal mark are looked for


@dataclass(frozen=True)
class Cells(Reader):
    """Types a column as R's `read.csv` does: numbers if all its cells are, else logicals, else text."""

    guesses = True

    missing: tuple[str, ...] = MISSING
    decimal: str = "."
    doubts_points: bool = False  # where cells are parted by semicolons, 1.234 may be over a thousand

    def column(self, values: Any, name: str, label: bool) -> Column:
        values = to_arrow(values)
        numbers = self._numbers(values) if self.missing == MISSING else None  # most need no cleaning
        if numbers is None:
            values = self._clean(values)
            numbers = self._numbers(values)
        if numbers is not None:
            if self.doubts_points and not label:
                _refuse_thousands(values, name)
            return self.text(values, name) if label and is_long(numbers) else self._without_codes(numbers)
        text = to_text(values)
        if all(level in _LOGICAL for level in text.levels):
            recode = np.array([*map(_LOGICAL.get, text.levels), -1], dtype=np.int32)
            return Coded(recode[text.codes], LOGICAL_LEVELS, "logical")
        if not label and all(map(DATE.fullmatch, text.levels)):
            raise dates_error(name)
        return text

    def text(self, values: Any, name: str) -> Coded:
        return to_text(self._clean(to_arrow(values)))

    def settles(self, values: Any, column: Column, label: bool) -> bool:
        # A stray further down is an error, except among labels, where it makes text of the whole column.
        if not isinstance(column, Coded):
            return not label and not np.isnan(column).all()
        return column.kind == "text"  # after T and F may come M

    def frame(self, names: Sequence[str], arrays: Sequence[Any]) -> pd.DataFrame:
        """Every column, typed but unchecked. Whole numbers stay whole, so that ids are written back as they came."""
        columns = {}
        for position, (name, values) in enumerate(zip(names, arrays, strict=True)):
            column = self.column(values, name, label=True)
            whole = isinstance(column, np.ndarray) and (column == np.trunc(column)).all()
            if name or values.null_count < len(values):
                columns[position] = np.asarray(column, np.int64) if whole else to_pandas(column)
        return pd.DataFrame(columns).set_axis([names[position] for position in columns], axis=1)

    def _clean(self, values: Any) -> Any:
        if pc.any(pc.starts_with(values, ' "')).as_py():  # Arrow takes a quote after a space for text
            values = pc.replace_substring_regex(values, r'^ "(.*)"\s*$', r"\1")
        values = pc.utf8_trim_whitespace(values)
        return pc.if_else(pc.is_in(values, pa.array(self.missing, values.type)), None, values)

    def _without_codes(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """If -99 means missing, so does -99.00."""
        for cell in self.missing:
            if cell not in MISSING and (code := self._numbers(pa.array([cell]))) is not None:
                numbers = np.where(numbers == code, np.nan, numbers)
        return numbers

    def _numbers(self, values: Any) -> NDArray[np.float64] | None:
        if self.decimal != ".":
            values = pc.replace_substring(pc.replace_substring(values, ".", "?"), self.decimal, ".")
        try:
            to_numbers(values[:32])  # a cast goes on to the end after it fails, and slowly
            return to_numbers(values)
        except pa.ArrowInvalid:
            return None


def _refuse_thousands(values: Any, name: str) -> None:
    pointed = values.filter(pc.match_substring(values, "."))
    if all(pc.all(pc.match_substring_regex(cells, _THOUSANDS)).as_py() for cells in (pointed[:32], pointed)):
        raise DataError(
            f"in column {name!r}, the point in {pointed[0].as_py()!r} may mark decimals or thousands. "
            "If decimals, read the file with decimal='.'; if thousands, remove the points."
        )


def decimal_mark(cells: Iterable[str]) -> str:
    """A comma, if some cell has one that cannot mark thousands and none has such a point."""
    return "," if set(_FRACTION.findall("\n".join(cells))) == {","} else "."


def find_header(top: Sequence[Sequence[str]], file: str) -> tuple[int, list[str]]:
    """Which of the first rows that are not empty is the header, and its names."""
    if not (rows := [[cell.strip() for cell in row] for row in top]):
        raise DataError(f"{file} is empty.")
    names = rows[at := _title_rows(rows)]
    given = [name for name in names if name]
    if len(given) == 1 and len(names) > 2:
        raise DataError(
            f"{file} begins with {given[0][:60]!r}, which looks like a title above the header. "
            "Give the number of lines before the header as skip."
        )
    if all(map(_NUMERAL.fullmatch, given)) and not all(map(str.isdigit, given)):  # years pass
        raise DataError(f"{file} begins with {listing(given)}, which are numbers. It needs a header of column names.")
    return at, names


def _title_rows(rows: list[list[str]]) -> int:
    """Titles and notes do not span the table. They are passed over only if what follows them can be a header."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = [sum(map(bool, row)) for row in rows]
    at = next((at for at, row in enumerate(rows) if len(row) == width and 2 * filled[at] > max(filled)), 0)
    over_row_names = not rows[0][0] and rows[0][-1]
    return 0 if over_row_names or any(map(_NUMERAL.fullmatch, rows[at])) else at


def refuse_totals(columns: Sequence[Any], file: str) -> None:
    """A spreadsheet's row of totals is good numbers in every column that a model uses, and would decide the fit.

    `columns` are the last stretch of the table. A word that stands in it twice is a level.
    """
    for position, column in enumerate(columns):
        for cell in filter(None, column[-3:].to_pylist()):  # a row of counts or deviations may follow
            if (_TOTAL if position else _SUMMARY).fullmatch(cell) and pc.sum(pc.equal(column, cell)).as_py() == 1:
                raise DataError(
                    f"a row at the end of {file} is called {cell!r}, as if it summed up those above. "
                    "Delete it, or rename it if it is a row like the others."
                )
