"""The restrictions that make the fitted values of shares add up, whatever the predictors."""

from collections.abc import Callable, Iterator

import numpy as np

from jointlm.compiler.designs import Design, Term
from jointlm.compiler.encoding import Shares
from jointlm.compiler.forms import Form
from jointlm.compiler.parameters import Parameters
from jointlm.core.linalg import ALIASED, Array, independent, lengths
from jointlm.errors import SpecError, listing


def adding_up(parameters: Parameters, group: Shares) -> Iterator[Form]:
    """Each column's coefficients sum to its part of the total."""
    if any(parameters.encoding.responses[j].offsets for j in group.outcomes):
        raise SpecError("outcomes that add up cannot have offsets.", group.statement.span)
    constant = next(filter(None, (_constant_term(parameters.designs[j]) for j in group.outcomes)), None)
    if constant is None and group.total:
        raise SpecError(f"outcomes that add up to {group.total:g} need an intercept.", group.statement.span)
    for numbers in _namesakes(parameters, group):
        is_constant = constant and _names(parameters.terms[numbers[0]]) == _names(constant)
        yield Form(-group.total if is_constant else 0.0, dict.fromkeys(numbers, 1.0))


def check_columns(parameters: Parameters, group: Shares, summary_rows: Callable[[], Array]) -> None:
    """`adding_up` matches columns by name. It would hold the wrong coefficients at 0 if namesakes differed, as they
    can under `by`, or if shares wrote the same thing in different ways."""
    namesakes = sorted(_namesakes(parameters, group), key=len, reverse=True)
    common = sum(len(numbers) == len(group.outcomes) for numbers in namesakes)
    if common == len(namesakes) and not parameters.encoding.levels:
        return
    Z = summary_rows()
    X = np.hstack([design.of(Z) for design in parameters.designs])
    for first, *others in namesakes:
        if (lengths(X[:, others] - X[:, [first]]) > ALIASED * lengths(X[:, [first]])).any():
            raise SpecError(
                f"{parameters.terms[first].label} differs between outcomes that add up, so it could have no effect. "
                "Give each level's values a column of their own, and put those in the formula.",
                group.statement.span,
            )
    firsts = np.array([numbers[0] for numbers in namesakes], int)
    if len(spanned := firsts[common:][~independent(X[:, firsts])[2][common:]]):
        raise SpecError(
            f"the column of {parameters.name(int(spanned[0]))} is a combination of other columns of the outcomes "
            "that add up. Write the same terms in each, and restrict their coefficients.",
            group.statement.span,
        )


def _namesakes(parameters: Parameters, group: Shares) -> list[list[int]]:
    """For each distinct column, its coefficients in the shares."""
    columns: dict[object, list[int]] = {}
    codings: dict[frozenset[str], tuple[int, object]] = {}
    for j in group.outcomes:
        design = parameters.designs[j]
        for term, positions in zip(design.terms, design.spans, strict=True):
            meaning = {v.name: f and f.meaning for v, f in zip(term.variables, term.factors, strict=True)}
            first, theirs = codings.setdefault(_names(term), (j, meaning))
            if theirs != meaning:
                both = listing(parameters.encoding.names[k] for k in (first, j))
                cause = f"{term.label} is coded differently in {both}, which add up. Code it alike."
                raise SpecError(cause, group.statement.span)
            for pieces, position in zip(term.pieces(), positions, strict=True):
                columns.setdefault((_names(term), frozenset(pieces)), []).append(parameters.starts[j] + position)
    return list(columns.values())


def _names(term: Term) -> frozenset[str]:
    return frozenset(variable.name for variable in term.variables)


def _constant_term(design: Design) -> Term | None:
    """The term whose columns sum to 1: the intercept, or factors with a dummy for each cell."""
    return next((t for t in design.terms if all(factor and not factor.contrast for factor in t.factors)), None)
