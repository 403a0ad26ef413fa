"""Kenward and Roger (1997), Biometrics 53: a covariance and degrees of freedom that allow for estimating Σ."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jointlm.core.likelihood import Point
from jointlm.core.linalg import Array
from jointlm.core.patterns import Columns
from jointlm.core.slopes import Forms
from jointlm.core.structure import Structure

_KNOWN = 1e-14  # a variance whose own relative variance is below this is known, and has normal quantiles
_CHANCE = 0.01  # that gaps which ignore the outcomes are taken to follow them
_EXCESS = 0.25  # of a variance, which leaves the error 10% short. Less is not worth parting from mmrm for


@dataclass(frozen=True)
class KenwardRoger:
    Phi: Array
    w: Array  # Cov(θ̂)
    slopes: Forms
    structure: Structure
    L: Array  # θ_r moves Σ along L S_r L'

    def variances(self, gradients: Array) -> Array:
        """g'wg for each row g."""
        return np.einsum("ir,ir->i", gradients @ self.w, gradients)  # type: ignore[no-any-return]


def added_variance(point: Point, w: Array) -> Array:
    """By estimating Σ: Λ = Φ [sum_rs w_rs (Q_rs − P_r Φ P_s)] Φ, with Q_rs = D'V⁻¹V_rV⁻¹V_sV⁻¹D."""
    likelihood, Phi = point.likelihood, point.step.Phi
    Q = likelihood.system.bases.weighted(
        point.LW.swapaxes(1, 2) @ likelihood.structure.enclose(w, point.LWL) @ point.LW
    )
    Lambda = Phi @ (Q - point.slopes.products(w)) @ Phi
    return (Lambda + Lambda.T) / 2


def gaps_follow_outcomes(Phi: Array, Lambda: Array, moves: Array, bases: Columns) -> bool:
    """Whether Φ b w b'Φ = moves moves' exceeds Λ, in some outcome's block, by more than chance and enough to matter.

    Λ is the mean of that term only if gaps ignore the outcomes. If not, the term does not vanish as n grows; see
    docs/methods.md. Traces in orthonormal bases do not depend on units, codings or the order of terms.
    """
    own = bases.own
    seen, expected = (moves**2).sum(axis=1) @ own, Lambda.diagonal() @ own
    matters = (seen - expected) * bases.widths > _EXCESS * Phi.diagonal() @ own
    squares = (own.T @ Lambda**2 @ own).diagonal()
    df = np.maximum(np.divide(expected**2, squares, out=np.ones(len(squares)), where=squares > 0), 1)
    return bool((matters & (seen * df > special.chdtri(df, _CHANCE / len(df)) * expected)).any())


def single_df(variance: Array, its_variance: Array) -> Array:
    """Satterthwaite's 2v² / Var(v̂), to which the method comes down for one quantity."""
    known = its_variance <= _KNOWN * variance**2
    return np.where(known, np.inf, 2 * variance**2 / np.where(known, 1, its_variance))


def joint_df(m: int, A1: float, A2: float) -> tuple[float, float]:
    """λ and df such that λ W / m is F on (m, df), for the Wald statistic W of m equations.

    With the m quantities' covariance scaled to I, A1 is the variance of its trace and A2 the sum of its entries'.
    """
    if A2 <= _KNOWN:
        return 1.0, np.inf
    if abs(A1 - m * A2) <= 1e-9 * A1:  # one estimated scale, as in a single regression
        return 1.0, 2 * m / A2
    B, g = (A1 + 6 * A2) / (2 * m), ((m + 1) * A1 - (m + 4) * A2) / ((m + 2) * A2)
    c1, c2, c3 = np.array([g, m - g, m + 2 - g]) / (3 * m + 2 - 2 * g)
    with np.errstate(all="ignore"):
        rho = (1 + c1 * B) * (1 - A2 / m) ** 2 / (m * (1 - c2 * B) ** 2 * (1 - c3 * B))
        df = 4 + (m + 2) / (m * rho - 1)
        scale = df * (1 - A2 / m) / (df - 2)
    if df > 2 + 1e-6 and scale > 0 and np.isfinite(df):
        return float(scale), float(df)
    # In tiny samples no F has these moments. Match Hotelling's T² instead, which is exact where they agree.
    return hotelling(m * (m + 1) / A2, m)


def hotelling(nu: float, combinations: int) -> tuple[float, float]:
    """The same pair when the covariance of so many `combinations` of outcomes is Wishart on ν degrees of freedom."""
    return (1.0, nu) if np.isinf(nu) else ((nu - combinations + 1) / nu, nu - combinations + 1)
