"""Outcomes that explain other outcomes. Without instruments, only a recursive system can be estimated."""

import numpy as np

from jointlm.compiler.encoding import Encoding, Response
from jointlm.compiler.restrictions import Restricted
from jointlm.core.linalg import Mask
from jointlm.errors import SpecError, listing
from jointlm.language import Name, text

Columns = set[tuple[int, str]]  # each with its level of `by`


def reads(encoding: Encoding, variables: set[int]) -> Columns:
    """The columns that these variables read, unlagged."""
    return {(encoding.variables[v].level, name) for v in variables for name in encoding.columns(v, lagged=False)}


def own_columns(encoding: Encoding) -> list[Columns]:
    """For each outcome, the columns on its left side and not, unlagged, on its right."""
    return [reads(encoding, {r.left}) - reads(encoding, r.predictors) for r in encoding.responses]


def find_endogeneity(
    encoding: Encoding, own: list[Columns], restricted: Restricted, instrumented: bool
) -> SpecError | None:
    """The first reason why a predictor, or with instruments an instrument, covaries with an outcome's errors."""
    responses, names, anyone = encoding.responses, encoding.names, set().union(*own)
    lefts: dict[int, int] = {}
    for j, response in enumerate(responses):
        k = lefts.setdefault(response.left, j)
        if k != j and not (instrumented and response.instruments and responses[k].instruments):
            left = encoding.variables[response.left]
            cause = f"{names[k]} and {names[j]} both explain {left.name}, so what balances them is endogenous."
            return SpecError(f"{cause} Give instruments(…).", left.expr.span)
    trusted = [reads(encoding, _taken_as_exogenous(response, instrumented)) & anyone for response in responses]
    if not any(trusted):
        return None
    edges = np.array([[bool(ours & theirs) for theirs in trusted] for ours in own])  # k → j
    ancestors = _closure(edges)
    structure, embed = restricted.structure, np.abs(restricted.embed)
    covary = embed @ (structure.live | (structure.origin != 0)) @ embed.T > 0
    if not (bad := ancestors & (covary | ancestors.T)).any():
        return None
    k, j = np.argwhere(bad & edges if (bad & edges).any() else bad)[0]
    via = next(m for m in np.flatnonzero(edges[:, j]) if m == k or ancestors[k, m])
    column = min(name for _, name in own[via] & trusted[j])
    v = next(v for v in _taken_as_exogenous(responses[j], instrumented) if column in encoding.columns(v, lagged=False))
    role = "an instrument for" if instrumented and responses[j].instruments else "a predictor of"
    cause = f"{column} is {role} {names[j]}, and " + ("an outcome" if column == names[via] else f"part of {names[via]}")
    if ancestors[j, k]:
        loop = listing(names[m] for m in np.flatnonzero(ancestors[j] & ancestors[:, j]))
        cause += f", which closes a cycle through {loop}, so it is endogenous. Give instruments(…) that leave it out"
    else:
        pair = f"cov({text(Name(names[k]))}, {text(Name(names[j]))})"
        cause += (
            f"{'' if via == k else f' that depends on {names[k]}'}. Unless {pair} is 0 it is endogenous. "
            f"Give instruments(…) that leave it out, or write {pair} = 0 for a recursive system"
        )
    if len(own[via]) > 1:
        cause += f", or if it is a baseline or a denominator, add {column} to the right side of {names[via]}"
    return SpecError(cause + ".", encoding.variables[v].expr.span)


def _taken_as_exogenous(response: Response, instrumented: bool) -> set[int]:
    if instrumented and response.instruments:
        return {v for term in response.instruments.terms for v in term}
    return response.predictors


def _closure(edges: Mask) -> Mask:
    while ((wider := edges | (edges.astype(float) @ edges > 0)) != edges).any():
        edges = wider
    return edges
