"""Climb the likelihood from one start: EM steps while they shrink fourfold, then damped Newton steps."""

import numpy as np

from jointlm.core.failure import Cause, Failure, collapsing
from jointlm.core.likelihood import Point
from jointlm.core.linalg import Array, solve
from jointlm.core.moments import SINGULAR

_TOLERANCE = 1e-9  # of a step, relative to Σ
_MOST_STEPS = 200
_NEAR = 0.1
_STIFF = 1e-6  # a patterned Σ has no whitened directions, so this close to singular its Hessian is mostly rounding
_LEFT = 0.05  # every step leaves this share of any variance
_LONGEST = 1e30


class Lost(Failure):
    """A climb that ended at no maximum, with the Σ and the deviance that it reached."""

    def __init__(self, cause: Cause, point: Point, variances: Array) -> None:
        super().__init__(cause, collapsing(point.Sigma, np.maximum(variances, point.Sigma.diagonal())))
        self.Sigma, self.deviance = point.Sigma, point.deviance


def climb(point: Point, known: Point | None = None) -> tuple[Point, int]:
    """The point where the gradient vanishes, and the steps taken. A climb that nears a `known` maximum ends there."""
    variances, first = point.Sigma.diagonal(), _slack(point, point.Sigma.diagonal())
    previous, damping, newton = np.inf, 1e-2, False
    edge = SINGULAR if point.likelihood.structure.separable else max(SINGULAR, min(_STIFF, first / 100))
    for steps in range(_MOST_STEPS):
        if (slack := _slack(point, variances)) < edge:
            break
        if known and point.deviance >= known.deviance and distance(point, known) < _NEAR:
            return known, steps
        tolerance = max(_TOLERANCE, 2e-15 / slack)
        if not newton:
            size = np.abs(step := _em(point)).max()
            if size < tolerance:
                return point, steps
            if size < previous / 4 and (following := _try(point, step)):
                point, previous = following, size
                continue
            newton = True
        full = _newton(point, 0.0)
        if full is not None and np.abs(full).max() < tolerance:
            return point, steps
        following = None if full is None else _try(point, full, newton=True)
        while following is None and damping < 1e8:
            damped = _newton(point, damping)
            following = None if damped is None else _try(point, damped, newton=True)
            damping *= 4 if following is None else 1 / 8
        if following is None:
            break
        point = following
    near_edge = _slack(point, variances) < max(first / 100, edge)
    raise Lost(Cause.BOUNDARY if near_edge else Cause.NO_CONVERGENCE, point, variances)


def distance(point: Point, other: Point) -> float:
    """How far Σ is from the other's, relative to that."""
    return float(np.abs(other.whitener @ (point.Sigma - other.Sigma) @ other.whitener.T).max())


def _slack(point: Point, variances: Array) -> float:
    """How far Σ is from singular: the least share of an outcome's variance that the others leave unexplained."""
    precision = (point.whitener**2).sum(axis=0)
    return float(1 / (precision * np.maximum(variances, point.Sigma.diagonal())).max())


def _metric(point: Point) -> Array:
    """The expected Hessian, had every unit been complete. For a separable Σ, only its diagonal, which is all of it."""
    likelihood = point.likelihood
    system, structure = likelihood.system, likelihood.structure
    n = max(1, (likelihood.counts @ system.patterns.observed).max() - likelihood.reml * min(system.spans.widths))
    if structure.separable:
        return 2 * n * structure.half
    W = (point.whitener.T @ point.whitener)[None]
    return structure.pairing(W, n * W)


def _relative(point: Point, theta: Array) -> Array:
    """A step in θ as the change Δ that it makes to the identity, in the coordinates where Σ is that."""
    change = point.likelihood.structure.unfold(theta)
    return change if point.likelihood.structure.separable else point.whitener @ change @ point.whitener.T


def _em(point: Point) -> Array:
    """For a free Σ the EM step, which with complete rows leads to (E'E + M) / n; otherwise a scoring step."""
    metric = _metric(point)
    try:
        return _relative(point, -point.gradient / metric if metric.ndim == 1 else -solve(metric, point.gradient))
    except np.linalg.LinAlgError:
        raise Lost(Cause.BOUNDARY, point, point.Sigma.diagonal()) from None


def _newton(point: Point, damping: float) -> Array | None:
    """The step, if the damped Hessian is positive definite. The damping keeps steps clear of the boundary.

    A separable Σ moves through its Cholesky factor, to (I + X)(I + X)' with X + X' = Δ. That follows the curved valley
    along which a nearly singular Σ turns, where straight steps crawl, and it adds the curvature of XX'.
    """
    structure, H = point.likelihood.structure, point.hessian
    if structure.separable:
        a, b, slope = structure.a, structure.b, (point.nW - point.C).sum(axis=0)
        H = H + 2 * np.outer(structure.half, structure.half) * slope[np.ix_(a, a)] * (b[:, None] == b)
    if damping:
        metric = _metric(point)
        H = H + damping * (np.diag(metric) if metric.ndim == 1 else metric)
    try:
        return _relative(point, -solve(H, point.gradient))
    except np.linalg.LinAlgError:
        return None


def _try(point: Point, step: Array, newton: bool = False) -> Point | None:
    """The point after the step, if it is no worse. The gain of a tiny Newton step is lost in rounding."""
    structure, size = point.likelihood.structure, np.sqrt(np.vdot(step, step))
    if not size < _LONGEST:
        return None
    if newton and structure.separable:
        X = np.tril(step) - np.diag(step.diagonal()) / 2
        step, least = step + X @ X.T, max(0, 1 + X.diagonal().min()) ** 2
    else:
        least = 1 - size if 1 - size > _LEFT else 1 + np.linalg.eigvalsh(step)[0]
    if least < _LEFT:
        return None
    change = point.root @ step @ point.root.T
    try:
        following = point.likelihood.at(point.Sigma + structure.unfold(structure.read(change)))
    except np.linalg.LinAlgError:
        return None
    rounding = 1e-12 * (abs(point.deviance) + point.U.size)
    return following if following.deviance <= point.deviance + rounding or (newton and size < 1e-6) else None
