"""All coefficients with their covariance, which is asked for one linear map at a time and never formed whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from jointlm.core.estimate import Estimate
from jointlm.core.kenward import KenwardRoger, joint_df, single_df
from jointlm.core.linalg import ALIASED, Array, Mask, cholesky, invert_triangle

if TYPE_CHECKING:
    from jointlm.core.absorbed import Effects

Matrix: TypeAlias = "Array | csr_array[np.float64]"


@dataclass(frozen=True)
class Contrast:
    """k linear functions of the coefficients, in the terms of their covariance."""

    A: Array  # (k, D): L @ lift
    levels: "csr_array[np.float64] | None" = None  # their weights on the mean errors of an absorbed factor's levels

    def __len__(self) -> int:
        return len(self.A)

    def rows(self, at: slice) -> "Contrast":
        return Contrast(self.A[at], None if self.levels is None else self.levels[at])

    def mixed(self, M: Array) -> "Contrast":
        """The functions M L."""
        return Contrast(M @ self.A, None if self.levels is None else csr_array(M) @ self.levels)


@dataclass(frozen=True)
class Coefficients:
    """Cov(β̂) = lift cov lift', plus what `effects` adds."""

    beta: Array  # (P,), with 0 for aliased coefficients
    aliased: Mask
    null: Array  # (P, a)
    lift: Array  # (P, D); its first columns are the system's bases
    cov: Array  # (D, D)
    kenward_roger: KenwardRoger | None = None
    effects: "Effects | None" = None

    @classmethod
    def of(cls, estimate: Estimate) -> "Coefficients":
        system = estimate.system
        return cls(estimate.beta, system.aliased, system.null, system.lift, estimate.cov, estimate.kenward_roger)

    @property
    def estimates(self) -> Array:
        """`beta` as it is reported: NaN where aliased."""
        return np.where(self.aliased, np.nan, self.beta)

    @cached_property
    def each(self) -> Contrast:
        """The coefficients themselves."""
        return Contrast(self.lift, self.effects.weights if self.effects else None)

    def contrast(self, L: Matrix) -> Contrast:
        return Contrast(L @ self.lift, csr_array(L) @ self.effects.weights if self.effects else None)

    def estimable(self, L: Matrix) -> Mask:
        """Which rows of L β the data and the restrictions determine."""
        moved = np.abs(L @ self.null) > 10 * ALIASED * (abs(L) @ np.abs(self.null))
        return np.asarray(~moved.any(axis=1))

    def covariance(self, c: Contrast, adjusted: bool = True) -> Array:
        """Without `adjusted`, the covariance before Kenward and Roger's adjustment."""
        A, cov = self._middle(c, adjusted)
        V = A @ cov @ A.T + (self.effects.covariance(c, adjusted) if self.effects else 0)
        return (V + V.T) / 2

    def variances(self, c: Contrast, adjusted: bool = True) -> Array:
        A, cov = self._middle(c, adjusted)
        return np.einsum("ij,ij->i", A @ cov, A) + (self.effects.variances(c, adjusted) if self.effects else 0)  # type: ignore[no-any-return]

    def _middle(self, c: Contrast, adjusted: bool) -> tuple[Array, Array]:
        if adjusted or not self.kenward_roger:
            return c.A, self.cov
        return c.A[:, : len(self.kenward_roger.Phi)], self.kenward_roger.Phi

    def kenward_roger_df(self, c: Contrast) -> Array:
        """For each function on its own."""
        U = self._leaning(c)
        return single_df(self.variances(c, adjusted=False), self._adjustment.variances(self._gradients(c, U, c, U)))

    def kenward_roger_joint(self, c: Contrast) -> tuple[float, float]:
        """The scale and the denominator df of the F test of all the functions."""
        c = c.mixed(invert_triangle(cholesky(self.covariance(c, adjusted=False)), lower=True))
        U, trace, A2 = self._leaning(c), np.zeros(len(self._adjustment.w)), 0.0
        for i in range(len(c)):
            gradients = self._gradients(c.rows(slice(i, None)), U[:, i:], c.rows(slice(i, i + 1)), U[:, i : i + 1])
            variances = self._adjustment.variances(gradients)
            trace, A2 = trace + gradients[0], A2 + 2 * variances.sum() - variances[0]
        return joint_df(len(c), float(self._adjustment.variances(trace[None])[0]), A2)

    @property
    def _adjustment(self) -> KenwardRoger:
        assert self.kenward_roger
        return self.kenward_roger

    def _leaning(self, c: Contrast) -> Array:
        A, Phi = self._middle(c, adjusted=False)
        return Phi @ A.T

    def _gradients(self, c: Contrast, U: Array, d: Contrast, V: Array) -> Array:
        """(k, m): the slope in θ of the covariance of c_i and d_i, where U = ΦA' for c, and V for d."""
        gradients = self._adjustment.slopes.forms(U, V)
        return gradients + self.effects.gradients(c, U, d, V) if self.effects else gradients
