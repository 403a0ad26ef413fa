"""The middles of sandwiches, in the coordinates of influence.py, and coefficients that may have no error."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from jointlm.core.coefficients import Coefficients, Contrast
from jointlm.core.linalg import Array, Mask

_ONE = 1e-8  # a leverage this near to 1 is 1
_SMALL = 0.02  # leverages up to which a series is quicker than eigenvalues
# The share of its variance that may be hidden from the residuals before a quantity has no error. At this share the
# error is 5% too small, and a 95% interval covers 93.7%.
_UNSEEN = 0.1


@dataclass(frozen=True, slots=True)
class Leverage:
    """Clusters of one size. Their rows K of U lack any direction of leverage 1, in which residuals are always 0."""

    K: Array  # (B, r, p), with r ≤ p + 1 however large the clusters
    A: Array  # (B, r, r): (I − KK') to a negative power
    odds: Array  # (B,), at least h / (1 − h) for the cluster's largest leverage h

    def __getitem__(self, at: slice | Mask) -> "Leverage":
        return Leverage(self.K[at], self.A[at], self.odds[at])


def adjust(K: Array, e: Array, power: float) -> tuple[Leverage, Array, Array]:
    """For clusters with rows K and residuals e: their leverage, K'(I − KK')^(−power) e, and directions of leverage 1.

    K is overwritten. The inverse is Moore and Penrose's, as in Pustejovsky and Tipton (2018), JBES 36.
    """
    p = K.shape[2]
    if K.shape[1] > p + 1:
        T = np.asarray(np.linalg.qr(np.concatenate([K, e[:, :, None]], axis=2), mode="r"))
        K, e = np.ascontiguousarray(T[:, :p, :p]), T[:, :p, p]
    H = K @ K.swapaxes(1, 2)
    h = np.sqrt(np.einsum("gij,gij->g", H, H))
    large, blind = h > _SMALL, np.zeros((0, p))
    A = _series(H, power, float(h[~large].max(initial=0)))
    if large.any():
        values, vectors = np.linalg.eigh(H[large])
        one, back = values > 1 - _ONE, vectors.swapaxes(1, 2)
        values[one], turned = 0, back @ K[large]
        blind, h[large] = turned[one], values.max(axis=1)
        K[large] = (vectors * ~one[:, None]) @ turned
        A[large] = (vectors * (1 - values[:, None]) ** -power) @ back
    return Leverage(K, A, h / (1 - h)), (e[:, None] @ A @ K)[:, 0], blind


def _series(H: Array, power: float, most: float) -> Array:
    """(I − H)^(−power), to rounding where the eigenvalues of H are at most `most`."""
    term = power * H
    total = np.eye(H.shape[1]) + term
    for k in count(2):
        if most**k < 1e-14:
            break
        term = term @ H * ((power + k - 1) / k)
        total += term
    return total


@dataclass(frozen=True, slots=True)
class Run:
    """Consecutive scores: Newey and West's sum over them, and the ends at which they meet their neighbours."""

    meat: Array
    head: Array
    tail: Array
    lags: int

    @classmethod
    def of(cls, scores: Array, lags: int) -> "Run":
        return cls(_bartlett(scores, lags), scores[:lags].copy(), _last(scores, lags), lags)

    def __add__(self, later: "Run") -> "Run":
        lags, seam = self.lags, np.concatenate([self.tail, later.head])
        across = _bartlett(seam, lags) - _bartlett(self.tail, lags) - _bartlett(later.head, lags)
        head, tail = np.concatenate([self.head, later.head]), np.concatenate([self.tail, later.tail])
        return Run(self.meat + later.meat + across, head[:lags], _last(tail, lags), lags)


def _last(rows: Array, many: int) -> Array:
    return rows[max(len(rows) - many, 0) :].copy()


def _bartlett(scores: Array, lags: int) -> Array:
    """Two rows k apart share lags + 1 − k windows of lags + 1 rows, so the windows' sums carry Bartlett's weights."""
    sums = np.concatenate([scores, np.zeros((lags, scores.shape[1]))]).cumsum(axis=0)
    sums[lags + 1 :] -= sums[: -lags - 1]
    return sums.T @ sums / (lags + 1)  # type: ignore[no-any-return]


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
