"""Plain views of what a source gives, for the tests of the data layer."""

import operator

import numpy as np

from jointlm.data import Coded, Request, open_source


def cells(column):
    """A list, with None where a cell is missing."""
    if isinstance(column, Coded):
        return [column.levels[code] if code >= 0 else None for code in column.codes]
    assert column.dtype == np.float64
    return [None if np.isnan(number) else number for number in column.tolist()]


def column(data, name="x", label=False):
    return open_source(data).gather(Request((name,), frozenset([name] if label else [])), "a test").columns[name]


def table(data, labels=()):
    source = open_source(data)
    whole = source.gather(Request(source.names, frozenset(labels)), "a test")
    return {name: cells(values) for name, values in whole.columns.items()}


def rows_with_history(source, request):
    """For each column, through `reduce`: each row's cell, after those of the rows before it that were asked for."""

    def summarise(chunk):
        columns = [cells(chunk.columns[name]) for name in request.names]
        ends = range(chunk.history + 1, chunk.history + chunk.size + 1)
        return [[values[max(0, end - request.history - 1) : end] for values in columns] for end in ends]

    return source.reduce(request, summarise, operator.add)


def types(source, request):
    columns = source.schema(request).columns
    assert all(cells(values) == [] for values in columns.values())
    return {
        name: "numbers" if not isinstance(c, Coded) else "text" if c.kind == "text" else (c.kind, c.levels)
        for name, c in columns.items()
    }
