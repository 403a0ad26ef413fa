"""Maximum likelihood and REML: where to start, which maximum to keep, and its covariance."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointlm.core.estimate import Estimate
from jointlm.core.failure import Cause, Failure
from jointlm.core.kenward import kenward_roger
from jointlm.core.likelihood import Likelihood, Point
from jointlm.core.linalg import Array, cholesky, independent, invert_triangle
from jointlm.core.search import Lost, climb
from jointlm.core.structure import Structure
from jointlm.core.system import System

_AMPLE = 10  # rows for each coefficient and covariance of an outcome, past which one start is enough
_RANDOM_STARTS = 6
_CHEAP = 3e5  # numbers in a Hessian and in Φ, up to which random starts are affordable


def maximise(system: System, structure: Structure, reml: bool) -> Estimate:
    likelihood = Likelihood(system, structure, reml)
    if structure.size:
        point, steps = _best(likelihood)
    else:
        point, steps = likelihood.at(structure.nearest(np.eye(len(structure.origin)))), 0
    Phi, complete = point.step.Phi, system.patterns.balanced
    root = _root_of_inverse(point.hessian)
    adjustment, moves, cov = None, None, Phi
    if reml:
        adjustment = kenward_roger(point, root @ root.T)
        cov = Phi + 2 * adjustment.Lambda
    elif complete:
        root = _root_of_inverse(point.expected)
    else:
        moves = -Phi @ (point.b @ root)
        cov = Phi + moves @ moves.T
    errors = Information(structure, point.L, root, moves)
    step = point.step
    return Estimate(system, step.shift, point.Sigma, step.E, Phi, cov, errors, steps, -point.deviance / 2, adjustment)


@dataclass(frozen=True)
class Information:
    """The errors of Σ̂ from the inverse information w = root root'."""

    structure: Structure
    L: Array
    w_root: Array
    moves: Array | None  # how the shift moves with each column of the root

    def root(self, A: Array) -> Array:
        return self.structure.fold(self.L.T @ A @ self.L) @ self.w_root

    def cross(self, A: Array) -> Array | None:
        return None if self.moves is None else self.root(A) @ self.moves.T


def _root_of_inverse(H: Array) -> Array:
    """A root of w = 2H⁻¹. A direction in which the likelihood is flat to rounding has no estimate."""
    try:
        L = cholesky(H)
    except np.linalg.LinAlgError:
        raise Failure(Cause.FLAT) from None
    if (L.diagonal() ** 2 < 1e-11 * H.diagonal()).any():
        raise Failure(Cause.FLAT)
    return np.sqrt(2) * invert_triangle(L, lower=True).T  # type: ignore[no-any-return]


def _best(likelihood: Likelihood) -> tuple[Point, int]:
    """The highest of the maxima. If a climb rose above it on the way to a singular Σ, it is not the estimate."""
    best: tuple[Point, int] | None = None
    lost: Lost | None = None
    for count, S in enumerate(_starts(likelihood)):
        try:
            start = likelihood.at(likelihood.structure.nearest(S))
            point, steps = climb(start)
        except Lost as failure:
            lost = failure if lost is None or failure.deviance < lost.deviance else lost
            continue
        except np.linalg.LinAlgError:
            continue
        if count == 0 and _unrivalled(start, point):
            return point, steps
        if not _is_saddle(point) and (best is None or point.deviance < best[0].deviance - 1e-7):
            best = point, steps
    if best is None or (lost is not None and lost.deviance < best[0].deviance - 1e-6):
        raise lost or Failure(Cause.FLAT)
    return best


def _is_saddle(point: Point) -> bool:
    try:
        _root_of_inverse(point.hessian)
    except Failure as failure:
        if failure.cause is not Cause.FLAT:
            raise
        return True
    return False


def _unrivalled(start: Point, point: Point) -> bool:
    """Rival maxima come with few rows, or with a model so at odds with the data that Σ̂ ends far from the moments."""
    system = point.likelihood.system
    q, together = len(point.Sigma), system.patterns.together[point.likelihood.structure.live]
    moved = np.abs(point.whitener @ (start.Sigma - point.Sigma) @ point.whitener.T).max()
    return bool(q == 1 or (together.min() >= _AMPLE * (q + max(system.spans.widths)) and moved < 0.25))


def _starts(likelihood: Likelihood) -> Iterator[Array]:
    """Moments of the least-squares residuals; no correlation; moments with no exclusion trusted; seeded draws."""
    system, q = likelihood.system, len(likelihood.structure.origin)
    n = system.patterns.together
    products = system.Y.T @ system.Y
    rows = system.residual_df if likelihood.reml else likelihood.counts @ system.patterns.observed
    variances = products.diagonal() / np.maximum(rows, 1)
    variances = np.where(system.exact, np.maximum(variances, 1.0), variances)  # its variance is given, or tied
    unit = np.sqrt(np.outer(variances, variances))

    def scaled(S: Array) -> Array:
        sd = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), 1))
        correlation = S / np.outer(sd, sd)
        np.fill_diagonal(correlation, 1)
        return correlation * unit

    yield scaled(products / np.maximum(n, 1) if not system.patterns.balanced else products)
    yield np.diag(variances)
    if likelihood.structure.size**2 + system.rank**2 > _CHEAP:
        return
    Q = independent(system.spans.X)[0]
    E = system.Y - Q @ (Q.T @ system.Y)
    yield scaled(E.T @ E + 1e-3 * np.diag(products.diagonal()))
    generator = np.random.default_rng(0)
    for _ in range(_RANDOM_STARTS):
        draws = generator.normal(size=(q + 1, q))
        inflation = np.exp(generator.uniform(0, 1.5, q))
        yield scaled(draws.T @ draws) * np.outer(inflation, inflation)
