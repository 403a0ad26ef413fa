"""What can be amiss in a column of text: it is numbers with a few stray cells, or its levels are spelt carelessly."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from jointlm.data.source import Coded
from jointlm.errors import DataError, ModelWarning

_NUMBER = {mark: re.compile(rf"\s*[-+]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+]?[0-9]+)?\s*") for mark in ".,"}
_DRESSED = re.compile(r"[\s<>=≤≥~$€£¥(+−–-]*(\d+([,.'’\s]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[\s%$€£¥*)-]*")
_PLACEHOLDER = re.compile(r"\s*(\W*|\.[a-z]|#.*|n[./]?a\.?|nan|null|missing|-?inf)\s*", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
_GROUPED = re.compile(r"\s*[-+]?\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?\s*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = rf"\d\d?[-/.]\d\d?[-/.]|\d\d?[-. ]*{_MONTH}[- ]?|{_MONTH} \d\d?,? "
DATE = re.compile(rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|({_DAY_AND_MONTH})(\d{{4}}|\d\d))([ T]\d\d?:.*)?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"\d{4}.\d\d.\d\d")
_MANY = 20  # distinct cells; a census remembers no more than this of each sort
_COMPARED = 1000  # levels, whose spellings it compares


@dataclass(frozen=True, slots=True)
class Census:
    """What the cells of a text column look like. Those of two stretches of rows add up."""

    levels: tuple[str, ...] = ()  # the first few
    cells: int = 0
    numeric_cells: int = 0
    numbers: dict[str, int] = field(default_factory=dict)  # some distinct cells, each with the row it first stands in
    words: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, column: Coded, start: int = 0, decimal: str = ".", label: bool = False) -> "Census":
        levels, compared = column.levels, column.levels[:_COMPARED]
        if label:  # it may rightly hold numbers
            return cls(compared)
        numeric = np.array([_NUMBER[decimal].fullmatch(level) is not None for level in levels], dtype=bool)
        if not numeric.any() and not any(map(_DRESSED.fullmatch, levels[:_MANY])):  # the usual case needs no counts
            filled = np.flatnonzero(column.codes >= 0)
            words = {levels[column.codes[row]]: start + int(row) for row in filled[:_MANY]}
            return cls(compared, len(filled), 0, {}, words)
        counts = np.bincount(column.codes + 1, minlength=len(levels) + 1)[1:]

        def first_rows(wanted: NDArray[np.bool_]) -> dict[str, int]:
            codes = np.flatnonzero(wanted & (counts > 0))[:_MANY]
            return {levels[code]: start + int(np.argmax(column.codes == code)) for code in codes}

        return cls(compared, int(counts.sum()), int(counts[numeric].sum()), first_rows(numeric), first_rows(~numeric))

    def __add__(self, later: "Census") -> "Census":
        def join(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
            return dict(islice((left | right | left).items(), _MANY))

        cells, numeric_cells = self.cells + later.cells, self.numeric_cells + later.numeric_cells
        levels = tuple(dict.fromkeys(self.levels + later.levels))[:_COMPARED]
        return Census(levels, cells, numeric_cells, join(self.numbers, later.numbers), join(self.words, later.words))

    def stray(self) -> str | None:
        """The cell to blame, if this is a column of numbers that cannot be read as such."""
        dressed = [word for word in self.words if _DRESSED.fullmatch(word)]  # 1,234  <0.1  12%
        true_words = [word for word in self.words if word not in dressed and not _PLACEHOLDER.fullmatch(word)]
        if not self.words or not (self.numbers or dressed):
            return None
        mostly_numbers = 2 * self.numeric_cells > self.cells or len(self.numbers) > len(self.words)
        mostly_dressed = len(dressed) > _MANY // 2
        return next(iter(self.words)) if mostly_numbers or mostly_dressed or not true_words else None

    def refuse_strays(self, name: str, where: Callable[[int], str]) -> None:
        if (cell := self.stray()) is not None:
            raise stray_error(name, cell, where(self.words[cell]))

    def judge(self, name: str, where: Callable[[int], str]) -> None:
        """Let a column of text become a factor, unless it is really numbers."""
        self.refuse_strays(name, where)
        for doubt in _careless_spellings(self.levels):
            warnings.warn(f"column {name!r} holds {doubt}", ModelWarning, stacklevel=2)
        if self.words or not self.numbers:
            return
        cell, row = next(iter(self.numbers.items()))
        cause = f"column {name!r} holds numbers stored as text, such as {cell!r} in {where(row)}"
        ways = f"Convert it to numbers, or write {_as_factor(name)} if they are labels."
        if len(self.numbers) >= _MANY:
            raise DataError(f"{cause}. {ways}")
        warnings.warn(f"{cause}, so it is a factor, as in R. {ways}", ModelWarning, stacklevel=2)


def _careless_spellings(levels: Sequence[str]) -> Iterator[str]:
    """Levels are taken as they are written, as in R: `Aa` and `AA` may well be two genotypes."""
    first: dict[str, str] = {}
    for level in levels:
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
        if (other := first.setdefault(plain, level)) != level:
            yield (
                f"{other!r} and {level!r}, which differ only in letter case, spaces, a full stop or the encoding of a "
                "letter. They count as two levels; if they are one, mend the cells."
            )
            break
    if len(levels) > 1 and all(map(DATE.fullmatch, levels)) and not all(map(_YEAR_FIRST.match, levels)):
        yield (
            f"dates such as {levels[0]!r}, which sort as text and not in time. If their order matters, as for the "
            "reference level, write them as 2024-01-31."
        )


def stray_error(name: str, cell: str, place: str) -> DataError:
    if _DECIMAL_COMMA.fullmatch(cell):
        mend = "If that is a decimal comma, read the file with decimal=','; remove commas between thousands"
    elif _GROUPED.fullmatch(cell):
        mend = "Remove the marks between thousands"
    elif _NUMBER["."].fullmatch(cell):
        mend = "The file is being read with decimal commas; if it has points, read it with decimal='.'"
    elif _PLACEHOLDER.fullmatch(cell):
        mend = f"If it means missing, empty the cell or read the file with na=[{cell!r}]"
    else:
        mend = "Mend the cell"
    return DataError(
        f"column {name!r} looks like numbers, but {place} holds {cell[:60]!r}. "
        f"{mend}. If the cells are labels, write {_as_factor(name)}."
    )


def _as_factor(name: str) -> str:
    return f"factor({name})" if name.replace(".", "_").isidentifier() else f"factor(`{name}`)"
