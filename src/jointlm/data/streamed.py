"""Files that are too large to hold, read again for each pass."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from jointlm.data.columns import concatenate
from jointlm.data.memory import chunk_rows, cut, place_in_file
from jointlm.data.pieces import ColumnType, InPieces, Plan, merge_types, types_in
from jointlm.data.source import Chunk, Column, Request, S, changed_error
from jointlm.data.threads import fold
from jointlm.errors import DataError
from jointlm.progress import progress

GATHER_CELLS = 20_000_000  # 160 MB as numbers, and twice that while they are put together
KEPT_CELLS = 10_000_000
_CELLS_IN_FLIGHT = 1 << 21  # so that peak memory does not grow with the number of cores


class Stamp:
    """What tells that files are no longer as they were when they were opened."""

    def __init__(self, paths: Iterable[Path], file: str) -> None:
        self._paths, self._file = [path.resolve() for path in paths], file
        self._then = self._now()

    def _now(self) -> list[tuple[int, ...] | None]:
        stats = (path.stat() if path.exists() else None for path in self._paths)
        return [stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around any reading. If that fails, a change is the better explanation."""
        self._check()
        try:
            yield
        except DataError:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        if self._now() != self._then:
            raise changed_error(self._file)


class _Piece(NamedTuple):
    table: Any
    start: int
    history: int


class Streamed(InPieces):
    """Cuts a file at the same rows as a table in memory, so that both give the same bits."""

    _slow = False  # whether reading costs so much that columns are worth keeping

    def __init__(self, names: Iterable[object], file: str, stamp: Stamp) -> None:
        super().__init__(names)
        self._file, self._stamp = file, stamp
        self._kept: dict[Plan, Column] = {}
        self._seen: set[Plan] = set()

    @abstractmethod
    def _tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        """One or more Arrow tables of these columns, of any lengths, from the top of the file to the bottom."""

    @abstractmethod
    def _frame(self, table: Any) -> pd.DataFrame:
        """A table of all the columns, for the user."""

    def _read(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        rows = 0
        with (
            self._stamp.unchanged(),
            closing(self._tables(positions)) as tables,
            progress(self._file, self.size) as add,
        ):
            for table in tables:
                rows += len(table)
                add(len(table))
                yield table
        self.size = rows

    def _pieces(self, request: Request) -> Generator[_Piece, None, None]:
        rows, start, history = chunk_rows(request), 0, 0
        held: list[Any] = []
        positions = [self._header.position(name) for name in request.names]
        with closing(self._read(positions or [0])) as tables:  # without a column, Arrow loses count of the rows
            for table in tables:
                held.append(table)
                while sum(map(len, held)) >= history + rows:
                    whole = pa.concat_tables(held)
                    yield _Piece(whole.slice(0, history + rows), start, history)
                    kept = min(request.history, start + rows)
                    held, start, history = [whole.slice(history + rows - kept)], start + rows, kept
        if sum(map(len, held)) > history or not start:
            yield _Piece(pa.concat_tables(held), start, history)

    def _chunk(self, plans: list[Plan], piece: _Piece) -> Chunk:
        first = piece.start - piece.history
        columns = {plan.name: plan.convert(piece.table[i], first, self.where) for i, plan in enumerate(plans)}
        return Chunk(columns, piece.start, len(piece.table) - piece.history, piece.history)

    def _first_rows(self, names: list[str]) -> list[Any]:
        with closing(self._pieces(Request(tuple(names)))) as pieces:
            return list(next(pieces).table.columns)

    def _survey(self, plans: list[Plan]) -> Mapping[str, ColumnType]:
        request = Request(tuple(plan.name for plan in plans))
        return self._fold(request, lambda piece: types_in(plans, piece.table.columns), merge_types)

    def _reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        if whole := self._held(plans := self.plans(request)):
            return fold(cut(whole, request), summarise, merge)
        return self._fold(request, lambda piece: summarise(self._chunk(plans, piece)), merge)

    def _held(self, plans: list[Plan]) -> Chunk | None:
        """The whole columns, if they are short enough to keep and are not being read for the first time."""
        again, self._seen = self._seen.issuperset(plans), self._seen.union(plans)
        new = [plan for plan in plans if plan not in self._kept]
        if not (self._slow and again) or self.size is None or self.size * (len(self._kept) + len(new)) > KEPT_CELLS:
            return None
        if new:
            request = Request(tuple(plan.name for plan in new))
            parts = self._fold(request, lambda piece: [dict(self._chunk(new, piece).columns)], operator.add)
            self._kept |= {plan: concatenate([part.pop(plan.name) for part in parts]) for plan in new}
        return Chunk({plan.name: self._kept[plan] for plan in plans}, 0, self.size)

    def _fold(self, request: Request, summarise: Callable[[_Piece], S], merge: Callable[[S, S], S]) -> S:
        threads = max(2, _CELLS_IN_FLIGHT // (chunk_rows(request) * max(8, len(request.names))))
        with closing(self._pieces(request)) as pieces:
            return fold(pieces, summarise, merge, threads)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        whole = self._held(plans := self.plans(request))
        with closing(self._pieces(request)) as pieces:
            read = (self._chunk(plans, piece) for piece in pieces)
            yield from self._judging(request, cut(whole, request) if whole else read)

    def gather(self, request: Request, purpose: str) -> Chunk:
        chunks = []
        for chunk in self.chunks(replace(request, history=0)):
            self._afford(chunk.start + chunk.size, len(request.names), purpose)
            chunks.append(chunk)
        columns = {name: concatenate([chunk.columns[name] for chunk in chunks]) for name in request.names}
        return Chunk(columns, 0, sum(chunk.size for chunk in chunks))

    def frame(self) -> pd.DataFrame:
        tables, rows = [], 0
        with closing(self._read(range(self._header.width))) as reading:
            for table in reading:
                rows += len(table)
                self._afford(rows, self._header.width, "a copy of the whole table")
                tables.append(table)
        return self._frame(pa.concat_tables(tables))

    def _afford(self, rows: int, columns: int, purpose: str) -> None:
        if (self.size or rows) * columns > GATHER_CELLS:
            raise DataError(
                f"{purpose} needs all rows at once, and that is more than {GATHER_CELLS:,} cells of {self._file}. "
                "If they fit in memory, read the file into a frame and pass that."
            )

    def index(self) -> "pd.Index[Any]":
        return pd.RangeIndex(sum(map(len, self._read([0]))) if self.size is None else self.size)

    def where(self, position: int) -> str:
        return place_in_file(position, self._file)
