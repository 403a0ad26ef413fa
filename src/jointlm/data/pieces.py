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
Totals = dict[str, Any]  # by column; those of two stretches of rows add up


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
        self._judged: set[Plan] = set()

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
        plans = self._unjudged(request)
        summary: S
        summary, censuses = self._reduce(request, *alongside(summarise, merge, partial(_count, plans)))
        self._judge(plans, censuses)
        return summary

    def _unjudged(self, request: Request) -> list[Plan]:
        """What is amiss in text shows only in a whole column, so its first pass takes a census on the way."""
        text = (plan for plan in self.plans(request) if plan.type.kind == "text")
        return [plan for plan in text if plan not in self._judged and plan.name not in request.texts]

    def _judge(self, plans: list[Plan], censuses: Mapping[str, Census]) -> None:
        for plan in plans:
            censuses[plan.name].judge(plan.name, self.where)
            self._judged.add(plan)

    def _judging(self, request: Request, chunks: Iterable[Chunk]) -> Iterable[Chunk]:
        plans = self._unjudged(request)
        censuses = {plan.name: Census() for plan in plans}
        for chunk in chunks:
            censuses = _add(censuses, _count(plans, chunk))
            yield chunk
        self._judge(plans, censuses)


def _count(plans: list[Plan], chunk: Chunk) -> Totals:
    return {
        plan.name: Census.of(column, chunk.start - chunk.history, plan.reader.decimal, plan.label)
        for plan in plans
        if isinstance(column := chunk.columns[plan.name], Coded)
    }


def alongside(
    summarise: Callable[[Chunk], S], merge: Callable[[S, S], S], count: Callable[[Chunk], Totals]
) -> tuple[Callable[[Chunk], tuple[S, Totals]], Callable[..., tuple[S, Totals]]]:
    """The steps of a pass that also adds up a `count` of each chunk."""
    return lambda chunk: (summarise(chunk), count(chunk)), lambda a, b: (merge(a[0], b[0]), _add(a[1], b[1]))


def _add(earlier: Totals, later: Totals) -> Totals:
    return {name: total + later[name] for name, total in earlier.items()}
