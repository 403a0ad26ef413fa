"""Where a formula that R's packages share is known to fall short on the data at hand."""

from collections.abc import Iterator

import numpy as np

from jointlm.core.moments import divisors
from jointlm.errors import listing
from jointlm.results.solution import Solution

_MANY = 10  # columns of one outcome, below which the divisors differ only in samples too small to tell


def shortfalls(solution: Solution) -> Iterator[str]:
    if not solution.options.likelihood and solution.options.divisor == "geomean":
        yield from _shrunken(solution)
    if solution.restricted.beta is not None and not solution.stage:
        yield from _pooled_lags(solution)


def _pooled_lags(solution: Solution) -> Iterator[str]:
    """Nickell (1981): own intercepts bias a lagged outcome's slope by over 1 / n, however many outcomes share it."""
    parameters, encoding, affine = solution.problem.parameters, solution.problem.encoding, solution.restricted.beta
    assert affine is not None
    sharing: dict[int, list[tuple[int, int]]] = {}  # for each free slope, its coefficients with their free intercepts
    for design, start, own in zip(parameters.designs, parameters.starts, solution.own_columns, strict=False):
        for term, span in zip(design.terms, design.spans, strict=True):
            read = {(encoding.variables[v].level, name) for v in term.numbers for name in encoding.columns(v)}
            if read & own and not design.terms[0].numbers:
                slope, intercept = (affine.R[[start + at]].indices.tolist() for at in (span.start, 0))
                if slope and intercept:
                    sharing.setdefault(slope[0], []).append((start + span.start, intercept[-1]))
    n = solution.estimate.system.patterns.together.diagonal().mean()
    for shared in sharing.values():
        intercepts = len({intercept for _, intercept in shared})
        if intercepts > 1 and 2 * intercepts > np.sqrt(n * len(shared)):  # the bias is about half the error or more
            yield (
                f"{parameters.name(shared[0][0])} is the slope of a lagged outcome, shared by {len(shared)} outcomes "
                f"with intercepts of their own and about {n:.0f} rows each. That biases it downwards (Nickell's bias) "
                "by enough to spoil its interval. Fit differences, with earlier lags as instruments."
            )
            return


def _shrunken(solution: Solution) -> Iterator[str]:
    """The mean of e_j'e_k is σ_jk times Theil's divisor, which a factor in one outcome alone takes far below ours."""
    system, Sigma = solution.estimate.system, solution.estimate.Sigma
    if max(system.spans.widths) < _MANY and system.patterns.absorbed is None:
        return
    j, k = np.nonzero(np.triu(solution.restricted.structure.live & np.outer(~system.exact, ~system.exact), 1))
    ours, unbiased = (divisors(system, divisor)[j, k] for divisor in ("geomean", "theil"))
    r, kept = np.abs(Sigma[j, k]) / np.sqrt(Sigma[j, j] * Sigma[k, k]), unbiased / ours
    if (at := (kept < 0.95) & (r * (1 - kept) * np.sqrt(ours) > kept * (1 - r**2))).any():
        pairs = listing(f"cov({solution.names[a]}, {solution.names[b]})" for a, b in zip(j[at], k[at], strict=True))
        yield (
            f'these outcomes fit so many different columns that divisor="geomean" shrinks {pairs} by up to '
            f'{1 - kept[at].min():.0%}, which is more than the error of a correlation. Use divisor="theil".'
        )
