"""Climb the likelihood from one start: EM steps while they shrink fourfold, then damped Newton steps."""

import numpy as np

from jointlm.core.failure import Cause, Failure, collapsing
from jointlm.core.likelihood import Point
from jointlm.core.linalg import Array, solve
from jointlm.core.moments import SINGULAR

_TOLERANCE = 1e-9  # of a step, relative to Σ
_MOST_STEPS = 300
_DEEPEST = -0.9  # no step takes away more than this share of any combination's variance


class Lost(Failure):
    """A climb that ended at no maximum, with the deviance that it reached."""

    def __init__(self, cause: Cause, point: Point, variances: Array) -> None:
        super().__init__(cause, collapsing(point.Sigma, np.maximum(variances, point.Sigma.diagonal())))
        self.deviance = point.deviance


def climb(point: Point) -> tuple[Point, int]:
    """The point where the gradient vanishes, and the steps taken."""
    variances, first = point.Sigma.diagonal(), _slack(point, point.Sigma.diagonal())
    previous, damping, newton = np.inf, 1e-2, False
    for steps in range(_MOST_STEPS):
        if (slack := _slack(point, variances)) < SINGULAR:
            break
        tolerance = max(_TOLERANCE, 2e-15 / slack)
        if not newton:
            change = point.direction(_em(point))
            size = np.abs(point.whitener @ change @ point.whitener.T).max()
            if size < tolerance:
                return point, steps
            if size < previous / 4 and (following := _try(point, change)):
                point, previous = following, size
                continue
            newton = True
        full = _newton(point, 0.0)
        if full is not None and np.abs(point.whitener @ full @ point.whitener.T).max() < tolerance:
            return point, steps
        following = None if full is None else _try(point, full, trusted=True)
        while following is None and damping < 1e8:
            damped = _newton(point, damping)
            following = None if damped is None else _try(point, damped)
            damping *= 4 if following is None else 1 / 8
        if following is None:
            break
        point = following
    near_edge = _slack(point, variances) < max(1e-4 * first, SINGULAR)
    raise Lost(Cause.BOUNDARY if near_edge else Cause.NO_CONVERGENCE, point, variances)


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
        return 2 * n * structure.half  # type: ignore[no-any-return]
    W = (point.whitener.T @ point.whitener)[None]
    return structure.pairing(W, n * W)


def _em(point: Point) -> Array:
    """For a free Σ the EM step, which with complete rows leads to (E'E + M) / n; otherwise a scoring step."""
    metric = _metric(point)
    try:
        return -point.gradient / metric if metric.ndim == 1 else -solve(metric, point.gradient)
    except np.linalg.LinAlgError:
        raise Lost(Cause.BOUNDARY, point, point.Sigma.diagonal()) from None


def _newton(point: Point, damping: float) -> Array | None:
    """The change in Σ, if the damped Hessian is positive definite. The damping keeps steps clear of the boundary."""
    H = point.hessian
    if damping:
        metric = _metric(point)
        H = H + damping * (np.diag(metric) if metric.ndim == 1 else metric)
    try:
        return point.direction(-solve(H, point.gradient))
    except np.linalg.LinAlgError:
        return None


def _try(point: Point, change: Array, trusted: bool = False) -> Point | None:
    """The point after the change, if it is no worse. A tiny Newton step is `trusted`: its gain is lost in rounding."""
    relative = point.whitener @ change @ point.whitener.T
    size = np.sqrt(np.vdot(relative, relative))
    if not size < -_DEEPEST and not (np.isfinite(size) and np.linalg.eigvalsh(relative)[0] > _DEEPEST):
        return None
    try:
        following = point.likelihood.at(point.Sigma + change)
    except np.linalg.LinAlgError:
        return None
    rounding = 1e-12 * (abs(point.deviance) + point.U.size)
    return following if following.deviance <= point.deviance + rounding or (trusted and size < 1e-4) else None
