"""From an expression to its steps: names are looked up, and each operator and function plans its own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from jointlm.compiler.formula import bases, elementwise, factors, summaries
from jointlm.compiler.formula.calls import Site
from jointlm.compiler.formula.environment import Environment
from jointlm.compiler.formula.looks import Facts
from jointlm.compiler.formula.steps import Step, Type
from jointlm.data.source import Coded
from jointlm.errors import SpecError, nearest
from jointlm.language import text
from jointlm.language.functions import CONTRASTS, ONE_ARGUMENT, arguments_of, builtin
from jointlm.language.nodes import Binary, Call, Expr, Name, Number, Paren, String, Sum, Unary

ColumnType = tuple[Type, tuple[str, ...], bool]  # with a factor's levels, and whether they are ordered

RESERVED: dict[str, tuple[float, Type]] = {
    **dict.fromkeys(("TRUE", "True"), (1.0, "logical")),
    **dict.fromkeys(("FALSE", "False"), (0.0, "logical")),
    "NA": (math.nan, "logical"),
    "NaN": (math.nan, "number"),
    "Inf": (math.inf, "number"),
}
_HIDDEN_BY_COLUMNS: dict[str, tuple[float, Type]] = {
    **dict.fromkeys(("pi", "np.pi"), (math.pi, "number")),
    "T": (1.0, "logical"),
    "F": (0.0, "logical"),
}

_PLANS: dict[str, Callable[..., Step]] = {
    **{name: partial(elementwise.arithmetic, getattr(np, name.replace("ceiling", "ceil"))) for name in ONE_ARGUMENT},
    **{name: partial(summaries.summary, name) for name in ("mean", "sd", "min", "max")},
    "I": elementwise.identity,
    "log": elementwise.log,
    "round": elementwise.rounded,
    "pmin": partial(elementwise.extreme, np.minimum, np.fmin),
    "pmax": partial(elementwise.extreme, np.maximum, np.fmax),
    "ifelse": elementwise.ifelse,
    "is.na": elementwise.is_na,
    "as.numeric": elementwise.as_numeric,
    "as.character": elementwise.as_character,
    "lag": elementwise.lag,
    "diff": elementwise.diff,
    "median": summaries.median,
    "quantile": summaries.quantile,
    "c": summaries.combine,
    "seq": summaries.seq,
    "factor": factors.factor,
    "as.factor": factors.as_factor,
    "ordered": factors.ordered_factor,
    "relevel": factors.relevel,
    "interaction": factors.interaction,
    "cut": factors.cut,
    "poly": bases.poly,
    "scale": bases.scale,
    "center": bases.center,
    "bs": bases.bs,
    "ns": bases.ns,
}


@dataclass
class Planner:
    columns: Mapping[str, ColumnType]
    environment: Environment
    facts: Facts
    unit: str | None
    known: tuple[str, ...] = ()  # all the data's columns, for hints
    _planned: dict[Expr, Step] = field(default_factory=dict)

    def site(self, expr: Expr) -> Site:
        return Site(expr, self.facts, None if self.unit is None else self.plan(Name(self.unit)))

    def plan(self, expr: Expr) -> Step:
        """Raises `Pending` if the data must be looked at first."""
        if (step := self._planned.get(expr)) is None:
            self._planned[expr] = step = self._name(expr) if isinstance(expr, Name) else self._compound(expr)
        return step

    def _name(self, name: Name) -> Step:
        if name.text in self.columns:
            type, levels, ordered = self.columns[name.text]
            return Step(name, type, column=name.text, levels=levels, ordered=ordered)
        if name.text not in RESERVED and (step := self.environment.value(name)):
            return step
        if constant := RESERVED.get(name.text) or _HIDDEN_BY_COLUMNS.get(name.text):
            return Step(name, constant[1], np.array([constant[0]]))
        hint = nearest(name.text, self.known, "Add it to the data or, from Python, pass it in env.")
        raise SpecError(f"no column {name.text!r}. {hint}", name.span)

    def _compound(self, expr: Expr) -> Step:
        site = self.site(expr)
        match expr:
            case Number(value):
                return site.constant(value)
            case String(value):
                return Step(expr, "text", Coded(np.zeros(1, np.intp), (value,), "text"))
            case Paren(inner):
                return self.plan(inner)
            case Unary("!", operand):
                return elementwise.negate(site, self.plan(operand))
            case Unary(sign, operand):
                return elementwise.arithmetic(np.negative if sign == "-" else np.positive, site, self.plan(operand))
            case Sum(terms, signs):
                return elementwise.arithmetic(
                    partial(elementwise.signed_sum, signs), site, *site.each(self.plan, terms)
                )
            case Binary(op, left, right) if op != "~":
                return _operation(op, site, *site.each(self.plan, (left, right)))
            case Call():
                return self._call(site, expr)
        raise SpecError(f"{text(expr)} has no meaning in a formula.", expr.span)

    def _call(self, site: Site, call: Call) -> Step:
        if self.environment.has_function(call.function):
            return self.environment.call(site, call, site.each(self.plan, (a.value for a in call.arguments)))
        name, values, arguments = arguments_of(call, self.environment.values)
        if name == "C":
            x, scheme, base = arguments
            assert x is not None
            return factors.with_contrast(site, self.plan(x), scheme and self._scheme(scheme), base and self.plan(base))
        if name not in _PLANS:
            place = "be a term of its own" if name == "offset" else "be the second argument of C(…)"
            raise SpecError(f"{name}(…) must {place}.", call.span)
        steps = iter(site.each(self.plan, [*values, *filter(None, arguments)]))
        leading: list[Any] = [[next(steps) for _ in values]] if values else []
        return replace(_PLANS[name](site, *leading, *(argument and next(steps) for argument in arguments)), expr=call)

    def _scheme(self, expr: Expr) -> factors.Scheme:
        spelled = expr.value if isinstance(expr, String) else text(expr.function if isinstance(expr, Call) else expr)
        kinds: dict[str, Any] = {name.removeprefix("contr.").lower(): name.removeprefix("contr.") for name in CONTRASTS}
        if (kind := kinds.get((builtin(spelled) or spelled).removeprefix("contr.").lower())) is None:
            raise SpecError(f"the contrasts must be one of {', '.join(CONTRASTS)}.", expr.span)
        n, base = arguments_of(expr)[2] if isinstance(expr, Call) else (None, None)
        by_function = not isinstance(expr, String) and "contr." in spelled
        return factors.Scheme(expr, kind, by_function, n and self.plan(n), base and self.plan(base))


def _operation(op: str, site: Site, left: Step, right: Step) -> Step:
    if op in elementwise.ARITHMETIC:
        return elementwise.arithmetic(elementwise.ARITHMETIC[op], site, left, right)
    if op in elementwise.COMPARISONS:
        return elementwise.compare(op, site, left, right)
    if op == "%in%":
        return elementwise.member(site, left, right)
    return summaries.seq(site, left, right) if op == ":" else elementwise.connect(op, site, left, right)
