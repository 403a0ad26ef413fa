"""Generalised least squares: the step that every estimator is made of."""

from dataclasses import dataclass

from jointlm.core.linalg import Array
from jointlm.core.patterns import Columns
from jointlm.core.system import System


@dataclass(frozen=True, slots=True)
class Step:
    shift: Array
    Phi: Array
    log_det: float  # of the normal equations
    E: Array  # (N, q)


def gls(system: System, W: Array, regressors: Columns | None = None) -> Step:
    """shift = Φ D'V⁻¹y with Φ = (D'V⁻¹D)⁻¹, where V⁻¹ has a block W_g for each unit.

    D is made of the system's bases or, with instruments, of their projections `regressors`.
    """
    D = regressors or system.bases
    Phi, log_det = system.invert(D.weighted(W))
    shift = Phi @ D.dot(system.patterns.times(system.Y, W))
    return Step(shift, Phi, log_det, system.Y - system.bases.fitted(shift))
