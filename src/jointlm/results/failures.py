"""Words for the core's failures: the cause, the outcomes, and the ways out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from jointlm.compiler import shares
from jointlm.compiler.options import Options
from jointlm.compiler.problem import Problem
from jointlm.compiler.rows import Rows
from jointlm.core.failure import Cause, Failure
from jointlm.core.linalg import Index
from jointlm.core.maximum import MOST_COVARIANCES
from jointlm.core.structure import Structure
from jointlm.errors import FitError, listing
from jointlm.language import Name, text


@contextmanager
def explained(problem: Problem, options: Options) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        names = [problem.encoding.names[problem.encoding.kept[j]] for j in failure.outcomes]
        raise FitError(_words(failure.cause, names, options)) from None
    except np.linalg.LinAlgError:
        raise FitError(_words(Cause.SINGULAR, problem.encoding.names, options)) from None


def _words(cause: Cause, names: Sequence[str], options: Options) -> str:
    who, pair = listing(names), f"cov({', '.join(text(Name(name)) for name in names[:2])})"
    unweighted = 'method="2sls"' if options.instrumented else 'method="ols"'
    simpler = "a simpler pattern for Σ, such as cov(*) = 0"
    methods = f'method="sur", {unweighted}' if options.likelihood else unweighted
    ways = f"Ways out: {methods}, or {simpler}."
    match cause:
        case Cause.FEW_ROWS:
            return f"too few rows for {who}: none are left over for the variance. Use fewer terms, or more rows."
        case Cause.FEW_JOINT_ROWS if options.likelihood:
            return (
                f"too few rows to estimate the covariances of {who}: some combination of them is fitted exactly, "
                f"so the likelihood is unbounded. {ways}"
            )
        case Cause.FEW_JOINT_ROWS:
            return f'{who} share too few rows to estimate their covariance. Write {pair} = 0, or use divisor="n".'
        case Cause.NEVER_TOGETHER:
            return f"{who} are never observed together, so their covariance has no estimate. Write {pair} = 0."
        case Cause.EXACT_FIT:
            return f"{who} is fitted exactly, so its variance is 0. Take it out, or use {unweighted}."
        case Cause.SINGULAR:
            return (
                f"the estimate of Σ is singular: a combination of {who} is fitted exactly, or there are too few rows. "
                f"Leave one out or, if they add up, say so, as in s1 + s2 + s3 = 1. Or use {unweighted} or {simpler}."
            )
        case Cause.BOUNDARY if not options.likelihood:
            return (
                f"iterating leads to a Σ that is not positive definite, in {who}. Stop after two steps, or with "
                'divisor="max" or "theil" choose another divisor.'
            )
        case Cause.BOUNDARY:
            return (
                f"the likelihood has no interior maximum: it rises all the way to a singular Σ, in {who}, and may be "
                f"unbounded. There are too few rows for this model, or its restrictions are at odds with them. {ways}"
            )
        case Cause.FLAT:
            return f"the likelihood has no maximum with positive definite information: Σ is not identified. {ways}"
        case Cause.NO_CONVERGENCE:
            return f"the fit did not converge. {ways}"
        case Cause.IMPOSSIBLE_SIGMA:
            return "the equations in Σ are contradictory: no positive definite matrix meets them."
        case Cause.FEW_INSTRUMENTS:
            return (
                f"too few instruments for {who}: each endogenous predictor needs one of its own that is related to it. "
                "The list of instruments must be the full one, with the exogenous predictors in it too."
            )
        case Cause.TOO_LARGE:
            return (
                f"the model is too large for a likelihood. Σ may have {MOST_COVARIANCES:,} free entries, and REML "
                'needs the square of the coefficients for each. Use method="sur", a simpler pattern for Σ or, under '
                'REML, method="ml" or missing="drop".'
            )


def refuse_undeclared_shares(problem: Problem, structure: Structure) -> None:
    """Shares that add up only to within rounding leave Σ̂ invertible, and every error too small."""
    encoding, raw = problem.encoding, problem.study.raw
    for block in structure.blocks:
        outcomes = [encoding.kept[j] for j in block]
        columns, rows = [0, *(raw.outcomes[j] for j in outcomes)], []
        for part, whole in zip(problem.tally.parts.values(), problem.observed[:, outcomes].tolist(), strict=True):
            if all(whole) and len(block) > 1:
                rows.append(part.T[:, columns])
                if part.levels:
                    rows.append(np.sqrt(part.levels.weights)[:, None] * part.levels.means[:, columns])
        Z = np.concatenate(rows) if rows else np.zeros((0, len(columns)))
        for at, total, spread in shares.suspects(Z[:, 1:], Z[:, 0]):
            if _add_up(problem, members := np.array(outcomes)[at], total, spread):
                raise FitError(
                    f"{listing(encoding.names[j] for j in members)} add up to {total:g}, so the estimate "
                    f"of Σ is singular. Say so with the statement {shares.statement(encoding, members, total)}, "
                    'or leave one out, or use method="ols".'
                )


def _add_up(problem: Problem, members: Index, total: float, spread: float) -> bool:
    rule = problem.rule

    def misses(rows: Rows) -> Index:
        observed = rule(rows)
        values = np.array([observed.Y[j] for j in members])
        if observed.mask is not None:
            values = values[:, observed.mask[members].all(axis=0)]
        return np.bincount(shares.beyond_rounding(values, total, spread), minlength=2)

    met, missed = problem.study.table.reduce(misses, lambda a, b: a + b)
    return bool(missed <= met / 10)  # a few mistyped rows do not make shares any less singular
