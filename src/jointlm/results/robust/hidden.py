"""What the residuals cannot show has no robust error."""

from dataclasses import dataclass

import numpy as np

from jointlm.core.coefficients import Coefficients, Contrast
from jointlm.core.linalg import Array, Mask

# The share of its variance that may be hidden from the residuals before a quantity has no error. At this share the
# error is 5% too small, and a 95% interval covers 93.7%.
_UNSEEN = 0.1


@dataclass(frozen=True, kw_only=True)
class RobustCoefficients(Coefficients):
    """A function has no error if it leans on what one cluster alone determines, or on an absorbed level."""

    root: Array  # (D, p), of the covariance under the model
    blind: Array  # (b, p): blind'blind is the part of that covariance which the residuals cannot show

    def hidden(self, c: Contrast) -> Mask:
        hidden = np.zeros(len(c), bool) if c.levels is None else abs(c.levels).sum(axis=1) > 0
        if not len(self.blind):
            return hidden
        z = c.A @ self.root
        return hidden | (((z @ self.blind.T) ** 2).sum(axis=1) > _UNSEEN * (z**2).sum(axis=1))  # type: ignore[no-any-return]

    def covariance(self, c: Contrast, adjusted: bool = True) -> Array:
        V, hidden = c.A @ self.cov @ c.A.T, self.hidden(c)
        V[hidden] = V[:, hidden] = np.nan
        return (V + V.T) / 2

    def variances(self, c: Contrast, adjusted: bool = True) -> Array:
        return np.where(self.hidden(c), np.nan, np.einsum("ij,ij->i", c.A @ self.cov, c.A))


@dataclass(frozen=True)
class NoSigmaErrors:
    """Where Σ̂ has no robust errors. Those of normal theory would be too small."""

    live: Mask  # (q, q), the entries that are estimated

    def root(self, A: Array) -> Array:
        return np.where((A * self.live).any(axis=(1, 2)), np.nan, 0)[:, None]

    def cross(self, A: Array) -> None:
        return None
