"""Tables that are only ever seen a piece at a time, and must still give each column one type."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from jointlm.data.columns import Reader, unlike_orders_error
from jointlm.data.memory import Header
from jointlm.data.source import Chunk, Coded, Column, Request, Role, S, Source
from jointlm.data.strays import Census, stray_error
from jointlm.errors import DataError

Where = Callable[[int], str]


@dataclass(frozen=True, slots=True)
class ColumnType:
    kind: Literal["empty", "numbers", "text", "category", "ordered", "logical"]
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "ColumnType":
        if not isinstance(column, Coded):
            return cls("empty" if np.isnan(column).all() else "numbers")
        if not column.levels:
            return cls("empty")
        return cls(column.kind, () if column.kind == "text" else column.levels)

    def with_later(self, later: "ColumnType", name: str) -> "ColumnType":
        if self == later or "empty" in (self.kind, later.kind):
            return later if self.kind == "empty" else self
        if "ordered" in (self.kind, later.kind):
            raise unlike_orders_error(name)
        return ColumnType("text")

    def missing(self, size: int) -> Column:
        if self.kind == "empty" or self.kind == "numbers":
            return np.full(size, np.nan)
        return Coded(np.full(size, -1, dtype=np.int32), self.levels, self.kind)


@dataclass(frozen=True, slots=True)
class Plan:
    """How to convert any piece of one column."""

    name: str
    label: bool
    reader: Reader
    type: ColumnType = ColumnType("empty")

    def type_of(self, values: Any) -> ColumnType:
        return ColumnType.of(self.reader.column(values, self.name, self.label))

    def convert(self, values: Any, start: int, where: Where) -> Column:
        if self.type.kind == "text":
            return self.reader.text(values, self.name)
        column = self.reader.column(values, self.name, self.label)
        found = ColumnType.of(column)
        if found.kind == "empty":
            return self.type.missing(len(values))
        if found == self.type:
            return column
        strays = Census.of(self.reader.text(values, self.name), start, self.reader.decimal).words
        if self.type.kind != "numbers" or not strays:
            raise DataError(f"column {self.name!r} changes its type or its categories near {where(start)}.")
        cell, row = next(iter(strays.items()))
        raise stray_error(self.name, cell, where(row))


def types_in(plans: Iterable[Plan], arrays: Iterable[Any]) -> dict[str, ColumnType]:
    return {plan.name: plan.type_of(values) for plan, values in zip(plans, arrays, strict=True)}


def merge_types(earlier: Mapping[str, ColumnType], later: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    return {name: found.with_later(later[name], name) for name, found in earlier.items()}


class InPieces(Source):
    """Types come from the first rows where those tell, else from a pass over just the columns in doubt."""

    _reader = Reader()

    def __init__(self, names: Iterable[object]) -> None:
        self._header = Header(names)
        self.names = self._header.names
        self._plans: dict[tuple[str, Role], Plan] = {}
        self._judged: set[str] = set()

    @abstractmethod
    def _first_rows(self, names: list[str]) -> list[Any]:
        """The beginning of each of these columns, unconverted."""

    @abstractmethod
    def _survey(self, plans: list[Plan]) -> Mapping[str, ColumnType]:
        """`types_in` each piece, merged."""

    @abstractmethod
    def _reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        """`reduce`, without the check of text columns."""

    def _settles(self, plan: Plan, values: Any, column: Column) -> bool:
        return self._reader.settles(values, column, plan.label)

    def plans(self, request: Request) -> list[Plan]:
        keys = [(name, request.role(name)) for name in request.names]
        if self._reader.guesses:
            for name in request.texts:
                self._plans[name, "text"] = Plan(name, True, self._reader, ColumnType("text"))
        if new := {key: Plan(key[0], key[1] != "value", self._reader) for key in keys if key not in self._plans}:
            types = self._find_types(list(new.values()))
            self._plans |= {key: replace(plan, type=types[plan.name]) for key, plan in new.items()}
        return [self._plans[key] for key in keys]

    def _find_types(self, plans: list[Plan]) -> Mapping[str, ColumnType]:
        types, doubtful = {}, []
        for plan, values in zip(plans, self._first_rows([plan.name for plan in plans]), strict=True):
            column = self._reader.column(values, plan.name, plan.label)
            if not self._settles(plan, values, column):
                doubtful.append(plan)
            elif not isinstance(column, Coded):
                types[plan.name] = ColumnType("numbers")
            elif column.kind != "text":
                types[plan.name] = ColumnType(column.kind, column.levels)
            else:
                types[plan.name] = ColumnType("text")
                if not plan.label:  # now, before a pass has made a level of each number
                    Census.of(column, 0, self._reader.decimal).refuse_strays(plan.name, self.where)
        return {**types, **(self._survey(doubtful) if doubtful else {})}

    def schema(self, request: Request) -> Chunk:
        return Chunk({plan.name: plan.type.missing(0) for plan in self.plans(request)}, 0, 0)

    def reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        count = partial(_count, self._unjudged(request), self._reader.decimal)
        summary: S
        summary, censuses = self._reduce(request, partial(_both, summarise, count), partial(_merge_both, merge))
        self._judge(censuses)
        return summary

    def _unjudged(self, request: Request) -> list[str]:
        """Whether text is really numbers shows only in a whole column, so its first pass takes a census on the way."""
        text = [plan.name for plan in self.plans(request) if plan.type.kind == "text" and not plan.label]
        return [name for name in text if name not in self._judged]

    def _judge(self, censuses: Mapping[str, Census]) -> None:
        for name, census in censuses.items():
            census.judge(name, self.where)
            self._judged.add(name)

    def _judging(self, request: Request, chunks: Iterable[Chunk]) -> Iterable[Chunk]:
        names = self._unjudged(request)
        censuses = dict.fromkeys(names, Census())
        for chunk in chunks:
            censuses = _add(censuses, _count(names, self._reader.decimal, chunk))
            yield chunk
        self._judge(censuses)


Censuses = dict[str, Census]


def _count(names: list[str], decimal: str, chunk: Chunk) -> Censuses:
    first = chunk.start - chunk.history
    return {
        name: Census.of(column, first, decimal) for name in names if isinstance(column := chunk.columns[name], Coded)
    }


def _add(earlier: Censuses, later: Censuses) -> Censuses:
    return {name: census + later[name] for name, census in earlier.items()}


def _both(summarise: Callable[[Chunk], S], count: Callable[[Chunk], Censuses], chunk: Chunk) -> tuple[S, Censuses]:
    return summarise(chunk), count(chunk)


def _merge_both(merge: Callable[[S, S], S], a: tuple[S, Censuses], b: tuple[S, Censuses]) -> tuple[S, Censuses]:
    return merge(a[0], b[0]), _add(a[1], b[1])
