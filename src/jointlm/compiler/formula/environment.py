"""The caller's `env`: constants, vectors that act as columns, and functions of NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jointlm.compiler.formula.calls import Site
from jointlm.compiler.formula.looks import Look
from jointlm.compiler.formula.steps import Program, Step, Type
from jointlm.compiler.formula.values import conform, length, rows
from jointlm.data import Coded, Column, Request, Source, open_source
from jointlm.errors import JointlmError, SpecError
from jointlm.language import text
from jointlm.language.nodes import Call, Name


def column_type(column: Column) -> tuple[Type, tuple[str, ...], bool]:
    """With a factor's levels, and whether they are ordered."""
    if not isinstance(column, Coded):
        return "number", (), False
    if column.kind in ("category", "ordered"):
        return "factor", column.levels, column.kind == "ordered"
    return "text" if column.kind == "text" else "logical", (), False


def _as_column(name: str, value: Any) -> Column:
    values = value if np.ndim(value) else [value.item() if isinstance(value, np.ndarray) else value]
    return open_source({name: values}).gather(Request((name,)), name).columns[name]


@dataclass
class Environment:
    values: Mapping[str, Any]
    source: Source | None  # None once the rows of the fit are gone
    labels: frozenset[str] = frozenset()
    vectors: dict[str, Column] = field(default_factory=dict)  # those with a value for each row
    constants: dict[str, list[Any]] = field(default_factory=dict)  # those used, as JSON holds them

    def value(self, name: Name) -> Step | None:
        if (value := self.values.get(name.text)) is None or callable(value):
            return None
        column = _as_column(name.text, list(value) if isinstance(value, range | set | frozenset) else value)
        if self.source is not None and length(column) == self.source.size and np.ndim(value):
            return self._vector(name, name.text, column)
        type = column_type(column)[0]
        constant = conform(column, name.text, type)
        self.constants[name.text] = [None if x != x else x for x in _plain(constant, type).tolist()]
        return Step(name, "text" if type == "factor" else type, constant)

    def has_function(self, name: Name) -> bool:
        return callable(self.values.get(name.text))

    def call(self, site: Site, call: Call, inputs: Sequence[Step]) -> Step:
        function = _Function(self.values[call.function.text], call, tuple(inputs))
        varying = [step for step in inputs if step.value is None]
        if not varying:
            result = function()
            return Step(
                call,
                "text" if isinstance(result, Coded) else "number",
                conform(result, text(call), "text" if isinstance(result, Coded) else "number"),
            )
        type, width, rowwise = site.look(_Behaviour(function), *varying)
        if rowwise:
            return site.step(type, _Conformed(function, type), *varying, width=width)
        # Its value on a row depends on other rows, so it gets them all at once, and cannot be applied to new ones.
        if self.source is None:
            return Step(call, type, column=text(call), width=width)
        program = Program(varying, self.labels, self.vectors)
        self.vectors[text(call)] = function(*program(self.source.gather(program.request, text(call))))
        return Step(call, type, column=text(call), width=width)

    def _vector(self, expr: Name, name: str, column: Column) -> Step:
        self.vectors[name] = column
        type, levels, ordered = column_type(column)
        return Step(expr, type, column=name, levels=levels, ordered=ordered)


def _plain(column: Column, type: Type) -> Any:
    """What a Python function expects: floats, booleans unless some are missing, or strings with None."""
    if isinstance(column, Coded):
        return np.array([*column.levels, None], object)[column.codes]
    return column.astype(bool) if type == "logical" and not np.isnan(column).any() else column.copy()


@dataclass(frozen=True, repr=False)
class _Function:
    """Called with the arguments that vary by row; the constant ones are filled in."""

    function: Callable[..., Any]
    call: Call
    inputs: tuple[Step, ...]

    def __repr__(self) -> str:
        return text(self.call)

    def __call__(self, *columns: Column) -> Column:
        given, positional, named = list(columns), [], {}
        for argument, step in zip(self.call.arguments, self.inputs, strict=True):
            value = _plain(given.pop(0) if step.value is None else step.value, step.type)
            if step.value is not None and len(value) == 1:
                value = value.tolist()[0]
                value = int(value) if isinstance(value, float) and value.is_integer() else value
            if argument.name:
                named[argument.name] = value
            else:
                positional.append(value)
        try:
            result = self.function(*positional, **named)
            column = np.asarray(result, np.float64) if np.ndim(result) == 2 else _as_column(text(self.call), result)
        except JointlmError:
            raise
        except Exception as error:
            raise SpecError(f"{text(self.call)} failed: {type(error).__name__}: {error}", self.call.span) from error
        if columns and length(column) != length(columns[0]):
            cause = f"{text(self.call)} gave {length(column):,} values for {length(columns[0]):,} rows."
            raise SpecError(f"{cause} Compute a summary in Python, and pass the number in env.", self.call.span)
        return column


@dataclass(frozen=True)
class _Conformed:
    function: _Function
    type: Type

    def __call__(self, *columns: Column) -> Column:
        return conform(self.function(*columns), repr(self.function), self.type)


@dataclass(frozen=True, slots=True)
class _Behaviour(Look):
    """A function's type and width, and whether it gives a row the same value among other rows."""

    function: _Function

    def summarise(self, *columns: Column) -> tuple[Type, int, bool]:
        whole, n = self.function(*columns), length(columns[0])
        type: Type = "text" if (found := column_type(whole)[0]) == "factor" else found
        parts = [slice(0, n // 3), slice(n // 3, n), slice(n - 1, n)] if n > 2 else []
        try:
            rowwise = all(_same(self.function(*(rows(c, part) for c in columns)), rows(whole, part)) for part in parts)
        except JointlmError:
            rowwise = False
        return type, 0 if isinstance(whole, Coded) or whole.ndim == 1 else whole.shape[1], rowwise

    def merge(self, a: tuple[Type, int, bool], b: tuple[Type, int, bool]) -> tuple[Type, int, bool]:
        return a[0], a[1], a[2] and b[2] and a[:2] == b[:2]


def _same(a: Column, b: Column) -> bool:
    if isinstance(a, Coded) or isinstance(b, Coded):
        return bool(np.array_equal(_plain(a, "text"), _plain(b, "text")))
    return a.shape == b.shape and bool(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True))
