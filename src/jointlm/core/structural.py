"""The errors of a Σ̂ that is made from structural residuals.

Residuals move with the coefficients: d(e_j'e_k) = −dβ_j'X_j'e_k − dβ_k'X_k'e_j. With exogenous columns X'e is noise,
and Wishart's formula is all. With endogenous ones it grows with n, and this part can be the larger.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointlm.core.estimate import Estimate
from jointlm.core.linalg import Array, Index, roots
from jointlm.core.moments import Wishart
from jointlm.core.system import System


@dataclass(frozen=True)
class Structural:
    wishart: Wishart
    XE: Array  # (P, q), the bases' products with the residuals
    owner: Index  # (P,), the outcome of each column of the bases
    cov: Array  # of the shift that left those residuals
    shared: Array  # its covariance with the fit's shift: that of the fit, which is the same or the efficient one

    @classmethod
    def of(cls, source: Estimate, fit: Estimate) -> "Structural":
        """`source` has the residuals that Σ̂ was made from."""
        assert isinstance(fit.sigma_errors, Wishart)
        bases = source.system.bases
        return cls(fit.sigma_errors, bases.X.T @ source.E, bases.owner, source.cov, fit.cov)

    @cached_property
    def _root(self) -> Array:
        return roots(self.cov)[0]

    def _slopes(self, A: Array) -> Array:
        """(k, P): of tr(A Σ̂) in the shift."""
        return -2 * ((A * self.wishart.weights) @ self.XE.T)[:, self.owner, np.arange(len(self.owner))]

    def root(self, A: Array) -> Array:
        return np.hstack([self.wishart.root(A), self._slopes(A) @ self._root])

    def cross(self, A: Array) -> Array:
        return self._slopes(A) @ self.shared


def drift(system: System, E: Array, j: Index, k: Index) -> Array:
    """(pairs, P): minus the slope of each e_j'e_k in the shift."""
    XE, owner = E.T @ system.bases.X, system.bases.owner
    return (owner == j[:, None]) * XE[k] + (owner == k[:, None]) * XE[j]  # type: ignore[no-any-return]


def inflation(estimate: Estimate, j: Index, k: Index) -> Array:
    """For pairs whose errors do not covary: the variance of e_j'e_k, over what it would be with known coefficients."""
    slopes, variances = drift(estimate.system, estimate.E, j, k), estimate.Sigma.diagonal()
    known = np.maximum(estimate.system.patterns.together[j, k], 1) * variances[j] * variances[k]
    return 1 + np.einsum("ip,ip->i", slopes @ estimate.cov, slopes) / known  # type: ignore[no-any-return]
