"""Statements, and the `Spec` that holds them."""

from dataclasses import dataclass

from jointlm.language.nodes import Call, Expr, Name, Node


@dataclass(frozen=True, slots=True)
class Formula(Node):
    """`label: left ~ right | instruments`. `cbind(y1, y2)` gives several left sides."""

    label: Name | None
    lefts: tuple[Expr, ...]
    right: Expr
    instruments: Expr | None


@dataclass(frozen=True, slots=True)
class FreeCovariance(Node):
    """A bare `cov(y1, y2)`."""

    call: Call


@dataclass(frozen=True, slots=True)
class Restriction(Node):
    """An `Equation` or a call of `same`, in coefficients or in entries of Σ."""

    equation: Expr


@dataclass(frozen=True, slots=True)
class AddingUp(Node):
    """`s1 + s2 + s3 = 1`."""

    outcomes: tuple[Expr, ...]
    total: float


@dataclass(frozen=True, slots=True)
class Definition(Node):
    """`name := expression`."""

    name: Name
    expression: Expr


@dataclass(frozen=True, slots=True)
class PlannedTest(Node):
    """`name := test(equation, …)`."""

    name: Name
    equations: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class By(Node):
    """`by(group, unit = unit)`."""

    group: Name
    unit: Name


@dataclass(frozen=True, slots=True)
class Directive(Node):
    """`instruments(…)`, `weights(…)`, `cluster(…)` or `subset(…)`."""

    name: str
    argument: Expr


@dataclass(frozen=True, slots=True)
class Options(Node):
    """`options(method = "ml")`."""

    call: Call


Statement = Formula | FreeCovariance | Restriction | AddingUp | Definition | PlannedTest | By | Directive | Options


@dataclass(frozen=True)
class Spec:
    """A parsed spec. `str(spec)` is its canonical text."""

    statements: tuple[Statement, ...]
