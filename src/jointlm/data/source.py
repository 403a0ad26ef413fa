"""What every kind of data looks like to the layers above: chunks of the needed columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jointlm.errors import DataError

S = TypeVar("S")
Role = Literal["value", "label", "text"]


@dataclass(frozen=True, slots=True)
class Coded:
    """Text, logicals or categories, as positions in `levels`; -1 is missing.

    The levels of `text` are in no order, may be unused, and may differ from chunk to chunk. Those of `category` and
    `ordered` are in the user's order. Those of `logical` are always FALSE and TRUE.
    """

    codes: NDArray[np.integer[Any]]
    levels: tuple[str, ...]
    kind: Literal["text", "category", "ordered", "logical"]


Column = NDArray[np.float64] | Coded  # numbers are NaN where missing; never write to either


def take(column: Column, rows: slice | NDArray[np.integer[Any]] | NDArray[np.bool_]) -> Column:
    """Some rows of a column, with all its levels."""
    return Coded(column.codes[rows], column.levels, column.kind) if isinstance(column, Coded) else column[rows]


@dataclass(frozen=True, slots=True)
class Request:
    names: tuple[str, ...]
    labels: frozenset[str] = frozenset()  # used only to tell rows apart, so dates and text among numbers are fine
    history: int = 0  # how many earlier rows each chunk needs, for `lag`
    texts: frozenset[str] = frozenset()  # known to be text, though a few new rows may hold only `F`, or `01`

    def role(self, name: str) -> Role:
        return "text" if name in self.texts else "label" if name in self.labels else "value"


@dataclass(frozen=True, slots=True)
class Chunk:
    """Rows `start` to `start + size`. Each column begins with `history` earlier rows, which are not its own.

    Near the top of the table `history` is less than was requested: it counts the rows that exist.
    """

    columns: Mapping[str, Column]
    start: int
    size: int
    history: int = 0


def changed_error(what: str) -> DataError:
    return DataError(f"{what} has changed since it was first read, and is needed again. Fit the model anew.")


class Source(ABC):
    """A table that can be read many times, always with the same values. A column has one type in all chunks."""

    names: tuple[str, ...]
    size: int | None = None  # the number of rows, where that is known without reading them
    remote = False  # the rows lie on a cluster: only `schema` and `reduce` work, and `start` restarts per partition

    @abstractmethod
    def schema(self, request: Request) -> Chunk:
        """A chunk of no rows: each column's type and, unless it is `text`, its levels."""

    @abstractmethod
    def reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        """Summarise each chunk where it lies, and merge neighbours, the earlier on the left, in a fixed order."""

    @abstractmethod
    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The chunks in order, in this process."""

    @abstractmethod
    def gather(self, request: Request, purpose: str) -> Chunk:
        """All rows at once. Where that cannot be, a `DataError` says that `purpose` needs it."""

    @abstractmethod
    def index(self) -> "pd.Index[Any]":
        """The data's own row labels."""

    @abstractmethod
    def where(self, position: int) -> str:
        """A row as its owner would look for it: `row 7`, `line 9 of trial.csv`."""

    @abstractmethod
    def frame(self) -> pd.DataFrame:
        """The whole table, to add columns to."""
