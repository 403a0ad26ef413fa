"""The part `derived` of a saved fit: what can be worked out only from the summaries, which are not saved."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointlm.compiler.formula import Numeric
from jointlm.compiler.parameters import Parameters
from jointlm.compiler.problem import Problem
from jointlm.compiler.rows import Rows
from jointlm.core.linalg import Array
from jointlm.errors import DataError, JointlmError, listing
from jointlm.language import Expr, Name, text
from jointlm.results.questions.glance import glance
from jointlm.results.questions.sensitivity import sensitivity
from jointlm.results.result import Result
from jointlm.storage.values import Document, Field

_QUESTIONS = (sensitivity, glance)  # each leaves in `Result.memo` what it needs from the summaries
_SENSITIVITY = ["outcome", "term", "estimate", "std_error", "estimate_without", "std_error_without", "error_cut"]
_SENSITIVITY += ["zeros", "compared_with"]


@dataclass(frozen=True)
class StoredMeans:
    """`mean(column)` without the rows."""

    known: Mapping[str, float]

    def __call__(self, expr: Expr) -> float:
        if text(expr) not in self.known:
            raise DataError(
                f"a saved fit holds no rows, and of their means only those of {listing(self.known) or 'nothing'}. "
                "Write the number, or ask for this mean before saving.",
                expr.span,
            )
        return self.known[text(expr)]


def write_means(result: Result) -> dict[str, float]:
    """Those that were asked for, and those of the model's own numeric variables."""
    if result.solution is None:
        assert isinstance(result.inference.mean, StoredMeans)
        return dict(result.inference.mean.known)
    problem = result.solution.problem
    return dict(sorted((_means_of_variables(problem) | problem.means).items()))


def _means_of_variables(problem: Problem) -> dict[str, float]:
    """As `Problem.mean` gives them, but all in one pass. Under `by` only columns, since each level froze its own."""
    encoding, rule = problem.encoding, problem.rule
    wanted = {
        v: variable
        for v, variable in enumerate(encoding.variables)
        if variable.kind == Numeric() and (isinstance(variable.expr, Name) or not encoding.levels)
    }
    names = {name: at for at, name in enumerate(dict.fromkeys(text(variable.expr) for variable in wanted.values()))}
    levels = np.array([response.level for response in encoding.responses])

    def totals(rows: Rows) -> Array:
        mask, found = rule(rows).mask, np.zeros((len(names), 2))
        used = {level: mask is None or mask[levels == level].any(axis=0) for level in {*levels.tolist()}}
        for v, variable in wanted.items():
            known = used[variable.level] & ~np.isnan(rows[v])
            found[names[text(variable.expr)]] += rows[v][known].sum(), known.sum()
        return found

    with np.errstate(all="ignore"):
        means = np.divide(*problem.study.table.reduce(totals, np.add).T)
    return {name: float(mean) for name, mean in zip(names, means, strict=True) if np.isfinite(mean)}


def write_derived(result: Result) -> Document:
    for question in _QUESTIONS if result.solution else ():
        with suppress(JointlmError):  # what this fit refuses, a loaded one refuses too
            question(result)
    return {key: write_value(value) for key, value in sorted(result.memo.items()) if key != "fingerprint"}


def read_derived(stored: Field, parameters: Parameters) -> dict[str, object]:
    """Whoever asks for one of these trusts its form."""
    memo = {key: read_value(value) for key, value in stored.members().items()}
    if "r_squared" in memo:
        stored["r_squared"]["numbers"].items(len(parameters.designs) + 1)
    if "sensitivity" in memo:
        table = memo["sensitivity"]
        named = isinstance(table, pd.DataFrame) and [*table.index.names, *table.columns] == _SENSITIVITY
        stored["sensitivity"].require(named, f"a table of {listing(_SENSITIVITY, 9)}")
        rows = table.reset_index().itertuples(index=False)
        typed = all([*map(type, row)] == [str, str, *[float] * 5, str, str] for row in rows)
        stored["sensitivity"].require(typed, "a table of names and numbers")
    return memo


def write_value(value: object) -> Any:
    """Text stands for itself. All else is an object, whose one key says what it is."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, pd.DataFrame):
        cells = [write_value(tuple(column)) for _, column in value.items()]
        return {"table": {"index": _write_labels(value.index), "columns": _write_labels(value.columns), "cells": cells}}
    if isinstance(value, tuple):
        return {"numbers": value} if {*map(type, value)} == {float} else {"list": list(map(write_value, value))}
    if isinstance(value, float):
        return {"number": value}
    assert isinstance(value, str | int | None), f"a saved fit cannot hold {type(value)}"
    return value


def read_value(stored: Field) -> Any:
    if isinstance(stored.value, str | int | None):
        return stored.text() if isinstance(stored.value, str) else stored.value
    stored.require(len(members := stored.members()) == 1, "an object with one key")
    ((kind, content),) = members.items()
    if kind == "number":
        return content.number()
    if kind in ("numbers", "list"):
        return tuple(map(Field.number if kind == "numbers" else read_value, content.items()))
    table = stored["table"]
    index, columns = _read_labels(table["index"]), _read_labels(table["columns"])
    cells = [_read_cells(column, len(index)) for column in table["cells"].items(len(columns))]
    return pd.DataFrame(dict(enumerate(cells)), index).set_axis(columns, axis=1)


def _write_labels(labels: "pd.Index[Any]") -> list[Document]:
    return [
        {"name": name, "labels": write_value(tuple(labels.get_level_values(level)))}
        for level, name in enumerate(labels.names)
    ]


def _read_labels(stored: Field) -> "pd.Index[Any]":
    levels = stored.items()
    names = [level["name"].text() if level["name"] else None for level in levels]
    labels = [_read_cells(level["labels"]) for level in levels]
    stored.require(len({*map(len, labels)}) == 1, "one or more levels of one length")
    return pd.MultiIndex.from_arrays(labels, names=names) if len(levels) > 1 else pd.Index(labels[0], name=names[0])


def _read_cells(stored: Field, count: int | None = None) -> list[Any]:
    cells = read_value(stored)
    plain = isinstance(cells, tuple) and all(isinstance(cell, str | float | int | None) for cell in cells)
    stored.require(plain and count in (None, len(cells)), "a list with a number or text for each row")
    return list(cells)
