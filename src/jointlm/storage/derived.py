"""The part `derived` of a saved fit: what can be worked out only from the summaries, which are not saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointlm.errors import DataError, listing
from jointlm.language import Expr, text
from jointlm.storage.values import Document, Field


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
        return stored.value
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
