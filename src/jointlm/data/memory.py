"""Tables that are held in memory."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointlm.data.columns import Reader
from jointlm.data.source import Chunk, Coded, Column, Request, Role, S, Source, take
from jointlm.data.strays import Census
from jointlm.data.threads import fold
from jointlm.errors import DataError, nearest

CHUNK_ROWS = 65_536
_CHUNK_CELLS = 32 * 65_536


def chunk_rows(request: Request) -> int:
    return min(CHUNK_ROWS, max(8192, _CHUNK_CELLS // max(1, len(request.names))))


def cut(whole: Chunk, request: Request) -> Iterator[Chunk]:
    """One or more chunks of a longer one. They share its memory."""
    rows = chunk_rows(request)
    if whole.size <= rows:
        yield whole
        return
    for offset in range(0, whole.size, rows):
        first, size = whole.history + offset, min(rows, whole.size - offset)
        history = min(request.history, first)
        columns = {name: take(column, slice(first - history, first + size)) for name, column in whole.columns.items()}
        yield Chunk(columns, whole.start + offset, size, history)


def place_in_file(position: int, file: str) -> str:
    return f"data row {position + 1:,} of {file}"


class Header:
    """The names of a table's columns. One that stands twice is an error only when it is used.

    Columns without a name are row labels that R or pandas wrote, or a spreadsheet's margin: `.` must not take them in.
    """

    def __init__(self, names: Iterable[object]) -> None:
        every = [str(name) for name in names]
        self._positions = {name: position for position, name in enumerate(every)}
        self.width = len(every)
        self._repeated = Counter(every) - Counter(set(every)) if len(self._positions) < len(every) else ()
        self.names = tuple(name for name in self._positions if name and not name.startswith("__index_level_"))

    def position(self, name: str) -> int:
        if name in self._repeated:
            raise DataError(f"the data have several columns named {name!r}. Rename or drop all but one.")
        if name not in self._positions:
            raise DataError(f"the data have no column {name!r}. {nearest(name, self.names)}".rstrip())
        return self._positions[name]


class InMemory(Source):
    """Converts each column when it is first needed, and keeps it."""

    _reader = Reader()
    _file: str | None = None

    def __init__(self, names: Iterable[object]) -> None:
        self._header = Header(names)
        self.names = self._header.names
        self._columns: dict[tuple[str, Role], Column] = {}

    @abstractmethod
    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        """The arrays of these columns, as their library holds them."""

    def _convert(self, values: Any, name: str, role: Role) -> Column:
        if role == "text" and self._reader.guesses:
            return self._reader.text(values, name)
        column = self._reader.column(values, name, role != "value")
        if role != "text" and isinstance(column, Coded) and column.kind == "text":
            Census.of(column, 0, self._reader.decimal, role == "label").judge(name, self.where)
        return column

    def _whole(self, request: Request) -> Chunk:
        keys = [(name, request.role(name)) for name in request.names]
        if new := [key for key in keys if key not in self._columns]:
            arrays = self._arrays([self._header.position(name) for name, _ in new])
            for (name, role), values in zip(new, arrays, strict=True):
                self._columns[name, role] = self._convert(values, name, role)
        return Chunk({key[0]: self._columns[key] for key in keys}, 0, self.size or 0)

    def schema(self, request: Request) -> Chunk:
        return Chunk({name: take(column, slice(0)) for name, column in self._whole(request).columns.items()}, 0, 0)

    def gather(self, request: Request, purpose: str) -> Chunk:
        return self._whole(request)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return cut(self._whole(request), request)

    def reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        return fold(self.chunks(request), summarise, merge)

    def index(self) -> "pd.Index[Any]":
        return pd.RangeIndex(self.size or 0)

    def where(self, position: int) -> str:
        return f"row {position}" if self._file is None else place_in_file(position, self._file)


class Columns(InMemory):
    """Columns that need no conversion and no checks."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        index: "pd.Index[Any] | None" = None,
        where: Callable[[int], str] | None = None,
    ) -> None:
        super().__init__(columns)
        self._values, self._index, self._where = list(columns.values()), index, where
        first = next(iter(self._values), ()) if index is None else index
        self.size = len(first.codes if isinstance(first, Coded) else first)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return [self._values[position] for position in positions]

    def _convert(self, values: Column, name: str, role: Role) -> Column:
        return values

    def index(self) -> "pd.Index[Any]":
        return super().index() if self._index is None else self._index

    def where(self, position: int) -> str:
        return (self._where or super().where)(position)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(dict(zip(self.names, map(to_pandas, self._values), strict=True)), index=self.index())


def to_pandas(column: Column) -> Any:
    if not isinstance(column, Coded):
        return column
    if column.kind == "logical":
        return pd.arrays.BooleanArray(column.codes == 1, column.codes < 0)
    values = pd.Categorical.from_codes(column.codes, pd.Index(column.levels), ordered=column.kind == "ordered")
    return np.asarray(values) if column.kind == "text" else values
