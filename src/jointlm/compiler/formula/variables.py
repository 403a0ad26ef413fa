"""A formula's variables once the data have been seen: their kinds are fixed, and any rows can be evaluated."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jointlm.compiler.formula.calls import Site, per_row
from jointlm.compiler.formula.environment import Environment, column_type
from jointlm.compiler.formula.factors import as_factor
from jointlm.compiler.formula.kinds import Categorical, Contrast, Kind, Numeric
from jointlm.compiler.formula.looks import Facts, Pending
from jointlm.compiler.formula.planner import RESERVED, ColumnType, Planner
from jointlm.compiler.formula.steps import Program, Step, below
from jointlm.compiler.formula.values import LOGICAL_LEVELS, length, logicals_as_text, rows
from jointlm.data import Chunk, Coded, Column, Request, Source
from jointlm.errors import DataError
from jointlm.language import Binary, Call, Expr, Name, String, parse_expressions, text, walk
from jointlm.language.functions import builtin
from jointlm.language.nodes import children

_ON_LABELS = ("factor", "as.factor", "ordered", "C", "interaction", "relevel", "is.na", "as.character", "as.numeric")


@dataclass(frozen=True)
class Variables:
    steps: Mapping[Expr, Step]
    keys: Mapping[Expr, Step]  # expressions that only tell rows apart
    labels: frozenset[str]
    vectors: Mapping[str, Column]
    frozen: Mapping[str, Any]  # all that planning needs to come to the same steps without the data

    @cached_property
    def kinds(self) -> dict[Expr, Kind]:
        return {expr: _kind(step) for expr, step in self.steps.items()}

    @cached_property
    def _program(self) -> Program:
        return Program([*self.steps.values(), *self.keys.values()], self.labels, self.vectors)

    @property
    def request(self) -> Request:
        return self._program.request

    def evaluate(self, chunk: Chunk) -> dict[Expr, NDArray[Any]]:
        """Floats, or the codes of a factor or a logical. A key gives no entry."""
        found = {}
        for (expr, step), column in zip(self.steps.items(), self._program(chunk), strict=False):
            if step.value is not None:
                column = rows(column, np.zeros(chunk.size, np.intp))
            if step.type == "logical" and not isinstance(column, Coded):
                column = logicals_as_text(column)
            found[expr] = column.codes if isinstance(column, Coded) else column
        return found

    def evaluate_keys(self, chunk: Chunk) -> dict[Expr, Column]:
        """Floats, or text with the chunk's own levels."""
        columns = Program(list(self.keys.values()), self.labels, self.vectors)(chunk)
        columns = [c if length(c) == chunk.size else rows(c, np.zeros(chunk.size, np.intp)) for c in columns]
        return dict(zip(self.keys, columns, strict=True))

    def select(self, expressions: Sequence[Expr], keys: Sequence[Expr] = (), new: bool = False) -> "Variables":
        """Only these, which need fewer columns. For `new` rows, what came from `env` row by row must be a column."""
        steps, key_steps = {expr: self.steps[expr] for expr in expressions}, {key: self.keys[key] for key in keys}
        return Variables(steps, key_steps, self.labels, {} if new else self.vectors, self.frozen)

    def columns(self, expr: Expr, lagged: bool = True) -> tuple[str, ...]:
        """The columns that a variable reads row by row. Without `lagged`, not those that it reads only under `lag`."""
        if (step := self.steps[expr]).column is not None:
            return (step.column,)
        parts = below([step], through_lags=lagged)
        return tuple(dict.fromkeys(part.column for part in parts if part.column is not None))

    def state(self) -> dict[str, Any]:
        """In terms that JSON can hold, and with no rows."""
        return {"variables": [*map(text, self.steps)], "keys": [*map(text, self.keys)], **self.frozen}

    @classmethod
    def restore(cls, state: Mapping[str, Any], env: Mapping[str, object]) -> "Variables":
        """Functions must be in `env` again. What was a vector there is now a column of any new data."""
        expressions, keys = ([parse_expressions(one)[0] for one in state[name]] for name in ("variables", "keys"))
        columns = {name: (type, tuple(levels), ordered) for name, (type, levels, ordered) in state["columns"].items()}
        environment = Environment({**env, **state["constants"]}, None, frozenset(state["labels"]))
        try:
            return _planned(
                Planner(columns, environment, Facts(dict(state["facts"])), state["unit"]), expressions, keys
            )
        except Pending:
            raise DataError("the levels, knots or scales of a variable are missing.") from None


def freeze(
    expressions: Sequence[Expr],
    source: Source,
    env: Mapping[str, object],
    *,
    keys: Sequence[Expr] = (),
    unit: str | None = None,
) -> Variables:
    """Fix every level, knot and summary, in as few passes as their nesting allows. `lag` runs along `unit`."""
    uses: dict[str, bool] = {}
    present = set(source.names) - RESERVED.keys()
    for expr, is_key in [*((expr, False) for expr in expressions), *((key, True) for key in keys)]:
        for name, as_label in _uses(expr, is_key):
            if name in present:
                uses[name] = as_label and uses.get(name, True)
    if unit is not None:
        uses[unit] = False
    labels = frozenset(name for name, as_label in uses.items() if as_label)
    schema = source.schema(Request(tuple(uses), labels))
    columns: dict[str, ColumnType] = {name: column_type(schema.columns[name]) for name in uses}
    planner = Planner(columns, Environment(env, source, labels), Facts({}), unit, source.names)
    while True:
        try:
            return _planned(planner, expressions, keys)
        except Pending:
            planner.facts.answer(source, lambda steps: Program(steps, labels, planner.environment.vectors))


def _planned(planner: Planner, expressions: Sequence[Expr], keys: Sequence[Expr]) -> Variables:
    def variable(expr: Expr) -> Step:
        step = per_row(planner.plan(expr))
        return as_factor(planner.site(expr), step) if step.type in ("text", "factor") else step

    steps, key_steps = Site.each(variable, expressions), [per_row(planner.plan(key)) for key in keys]
    environment = planner.environment
    columns = {**planner.columns, **{name: column_type(column) for name, column in environment.vectors.items()}}
    frozen = {
        "columns": columns,
        "labels": sorted(environment.labels),
        "unit": planner.unit,
        "constants": environment.constants,
        "facts": planner.facts.known,
    }
    by_expr = dict(zip(expressions, steps, strict=True)), dict(zip(keys, key_steps, strict=True))
    return Variables(*by_expr, environment.labels, environment.vectors, frozen)


def _uses(expr: Expr, as_label: bool) -> Iterator[tuple[str, bool]]:
    """Each name, and whether its values only serve as labels there."""
    if isinstance(expr, Name):
        yield expr.text, as_label
        return
    if isinstance(expr, Binary):
        as_label = expr.op in ("==", "!=", "%in%") and any(isinstance(node, String) for node in walk(expr))
    else:
        as_label = isinstance(expr, Call) and builtin(expr.function.text) in _ON_LABELS
    for child in children(expr):
        yield from _uses(child, as_label)


_PLAIN = Numeric()


def _kind(step: Step) -> Kind:
    if step.type == "logical":
        return Categorical(LOGICAL_LEVELS, logical=True)
    if step.type != "number":
        return Categorical(step.levels, step.contrast or Contrast("poly" if step.ordered else "treatment"))
    if not step.width:
        return _PLAIN
    numbers = [str(k + 1) for k in range(step.width)]
    return Numeric(tuple(f"[{k}]" for k in numbers), tuple(numbers) if step.width > 1 else ("",))
