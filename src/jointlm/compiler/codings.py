"""Unlike codings: `site[T.C]` can be C − A in one outcome and C − B in another. Relating the two would be nonsense."""

from collections.abc import Iterable
from itertools import pairwise

from jointlm.compiler.designs import Factor, Term
from jointlm.compiler.encoding import Encoding
from jointlm.compiler.parameters import Parameters
from jointlm.errors import Span, SpecError, listing


def check_codings(parameters: Parameters, related: Iterable[Iterable[int]], span: Span | None) -> None:
    """Each item of `related` is the parameters that one equation or quantity relates."""
    checked: set[frozenset[int]] = set()
    for numbers in related:
        one_of_each = {id(parameters.terms[n]): n for n in numbers if n < parameters.count}
        if len(one_of_each) > 1 and frozenset(one_of_each) not in checked:
            checked.add(frozenset(one_of_each))
            terms = [(int(parameters.owner[n]), parameters.terms[n]) for n in one_of_each.values()]
            _check_factors(parameters.encoding, terms, span)
            if parameters.encoding.levels:
                _check_bases(parameters.encoding, terms, span)


def _check_factors(encoding: Encoding, terms: list[tuple[int, Term]], span: Span | None) -> None:
    codings: dict[tuple[str, ...], dict[int, list[Factor]]] = {}  # by the columns that the factor is made from
    for j, term in terms:
        for v, factor in zip(term.numbers, term.factors, strict=True):
            if factor:
                codings.setdefault(encoding.columns(v), {}).setdefault(j, []).append(factor)
    for columns, by_outcome in codings.items():
        for (j, ours), (k, theirs) in pairwise(by_outcome.items()):
            if {factor.meaning for factor in ours} != {factor.meaning for factor in theirs}:
                raise SpecError(
                    f"{listing(columns)} is coded differently in {encoding.names[j]} ({ours[0]}) and in "
                    f"{encoding.names[k]} ({theirs[0]}), so their coefficients mean different things. Give both the "
                    "same contrasts and levels, with subset(…) if need be.",
                    span,
                )


def _check_bases(encoding: Encoding, terms: list[tuple[int, Term]], span: Span | None) -> None:
    """Under `by`, each level scales and places knots on its own rows."""
    first: dict[str, tuple[int, object]] = {}
    for j, term in terms:
        for variable in term.variables:
            basis = encoding.scopes[variable.level].basis(variable.expr)
            k, theirs = first.setdefault(variable.name, (j, basis))
            if basis != theirs:
                raise SpecError(
                    f"{variable.name} is computed from each level's own rows, so its coefficients mean different "
                    f"things in {encoding.names[k]} and {encoding.names[j]}. Give its centre, scale or knots as "
                    "numbers, or use raw = TRUE for poly.",
                    span,
                )
