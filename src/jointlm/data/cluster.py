"""Dask frames. Partitions are summarised where they lie, and only summaries travel to the client."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointlm.data.columns import concatenate, series_array
from jointlm.data.memory import cut
from jointlm.data.pieces import ColumnType, InPieces, Plan, Totals, alongside, merge_types, types_in
from jointlm.data.source import Chunk, Coded, Column, Request, S, changed_error, take
from jointlm.data.threads import merge_in_tree, single_blas_thread
from jointlm.errors import DataError
from jointlm.extras import require


class DaskFrame(InPieces):
    remote = True

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame = frame.copy()  # assigning a column changes a Dask frame in place
        self._magnitudes: dict[str, float] = {}

    def _select(self, names: Sequence[str]) -> Any:
        return self._frame[list(map(self._label, names))]

    def _label(self, name: str) -> Any:
        return self._frame.columns[self._header.position(name)]

    def _first_rows(self, names: list[str]) -> list[Any]:
        """No rows at all: the types that Dask declares."""
        return [series_array(pd.Series(dtype=dtype)) for dtype in self._select(names).dtypes]

    def _settles(self, plan: Plan, values: Any, column: Column) -> bool:
        if isinstance(values, pd.Categorical):
            return len(values.categories) > 0 and bool(self._frame[self._label(plan.name)].cat.known)
        return super()._settles(plan, values, column)

    def _survey(self, plans: list[Plan]) -> Mapping[str, ColumnType]:
        partitions = self._select([plan.name for plan in plans]).to_delayed()
        return _merged(list(map(_task(_types, plans), partitions)), merge_types)

    def _reduce(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        """Each pass computes the frame anew, from files that may have changed or by steps that may be random."""
        summary: S
        summary, magnitudes = self._compute(request, *alongside(summarise, merge, _magnitudes))
        for name, now in magnitudes.items():
            if not math.isclose(self._magnitudes.setdefault(name, now), now, rel_tol=1e-9):
                raise changed_error(f"column {name!r}")
        return summary

    def _compute(self, request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S]) -> S:
        convert, work = _task(_convert, self.plans(request)), _task(_summarise, request, summarise, merge)
        last, join = _task(_last, request.history), _task(_join_ends, request.history)
        summaries, before = [], None
        for partition in map(convert, self._select(request.names).to_delayed()):
            summaries.append(work(before, partition))
            if request.history:  # only the ends of partitions travel, and only between workers
                before = join(before, last(partition))
        return _merged(summaries, merge)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        raise _stays_remote("a result for each row")

    def gather(self, request: Request, purpose: str) -> Chunk:
        raise _stays_remote(purpose)

    def index(self) -> "pd.Index[Any]":
        raise _stays_remote("a result for each row")

    def frame(self) -> pd.DataFrame:
        raise _stays_remote("a copy of the whole table")

    def where(self, position: int) -> str:
        return _where(position)


def _magnitudes(chunk: Chunk) -> Totals:
    """Unlike a checksum, these allow for a join that gives its rows in another order each time."""
    own = {name: x[chunk.history :] for name, x in chunk.columns.items() if not isinstance(x, Coded)}
    return {name: np.abs(x).sum(where=np.isfinite(x)) for name, x in own.items()}


def _where(position: int) -> str:
    return f"row {position} of one of the partitions"


def _stays_remote(purpose: str) -> DataError:
    return DataError(
        f"{purpose} needs all rows at once, but those of a Dask frame stay where they lie. "
        "If they fit in memory, pass data.compute()."
    )


def _task(function: Callable[..., Any], *fixed: Any) -> Any:
    """Inside a `partial`, Dask does not take the fixed arguments apart in search of tasks."""
    return require("dask", "dask").delayed(partial(function, *fixed), pure=False)


def _merged(summaries: list[Any], merge: Callable[[S, S], S]) -> S:
    result: S = merge_in_tree(summaries, _task(_merge, merge)).compute()
    return result


def _merge(merge: Callable[[S, S], S], earlier: S, later: S) -> S:
    with single_blas_thread():
        return merge(earlier, later)


def _arrays(partition: pd.DataFrame) -> list[Any]:
    return [series_array(series) for _, series in partition.items()]


def _types(plans: list[Plan], partition: pd.DataFrame) -> dict[str, ColumnType]:
    return types_in(plans, _arrays(partition))


def _convert(plans: list[Plan], partition: pd.DataFrame) -> Chunk:
    arrays = zip(plans, _arrays(partition), strict=True)
    return Chunk({plan.name: plan.convert(values, 0, _where) for plan, values in arrays}, 0, len(partition))


def _last(rows: int, chunk: Chunk) -> Chunk:
    rows = min(rows, chunk.size)
    # Concatenating copies, so that the end does not keep its partition alive.
    ends = {name: concatenate([take(column, slice(chunk.size - rows, None))]) for name, column in chunk.columns.items()}
    return Chunk(ends, 0, rows)


def _join(before: Chunk | None, chunk: Chunk) -> Mapping[str, Column]:
    if before is None:
        return chunk.columns
    return {name: concatenate([before.columns[name], column]) for name, column in chunk.columns.items()}


def _join_ends(rows: int, before: Chunk | None, end: Chunk) -> Chunk:
    return _last(rows, Chunk(_join(before, end), 0, end.size + (before.size if before else 0)))


def _summarise(
    request: Request, summarise: Callable[[Chunk], S], merge: Callable[[S, S], S], before: Chunk | None, own: Chunk
) -> S:
    whole = Chunk(_join(before, own), 0, own.size, before.size if before else 0)
    with single_blas_thread():
        return merge_in_tree(map(summarise, cut(whole, request)), merge)
