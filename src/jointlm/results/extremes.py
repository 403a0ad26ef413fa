"""The largest of several correlated t statistics, for single-step adjustment.

T = ρ A u, where AA' is the correlation matrix, of rank r, u is uniform on the sphere, and ρ² / r is F on (r, df). So
one sample of directions serves every threshold and every df, and a singular matrix is only a smaller sphere.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jointlm.core.linalg import Array, batches

_DIRECTIONS = 2**17
_BINS = 1024


@dataclass(frozen=True)
class Extremes:
    """Histograms of the entries of A u."""

    rank: int
    size: int
    centres: Array
    every: Array
    largest: Array

    @classmethod
    def of(cls, correlation: Array, absolute: bool) -> "Extremes":
        values, vectors = np.linalg.eigh(correlation)
        A = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-10][:, ::-1]
        k, rank = A.shape
        top = min(1.0, 7 / np.sqrt(rank))  # an entry of a unit vector is about 1 / √r
        bottom = 0.0 if absolute else -top
        width, steps, counts = (top - bottom) / _BINS, np.sqrt(_primes(rank)) % 1, np.zeros((2, _BINS))
        for at in batches(_DIRECTIONS, 16 * k):
            # Richtmyer's lattice: more even than random points, and the same every time.
            z = special.ndtri(np.outer(np.arange(_DIRECTIONS)[at] + 0.5, steps) % 1)
            entries = z @ A.T / np.linalg.norm(z, axis=1)[:, None]
            bins = (((np.abs(entries) if absolute else entries) - bottom) / width).astype(np.intp).clip(0, _BINS - 1)
            counts += [np.bincount(x, minlength=_BINS) for x in (bins.ravel(), bins.max(axis=1))]
        used = np.flatnonzero(counts[0])
        return cls(rank, k, bottom + (used + 0.5) * width, counts[0, used], counts[1, used])

    def multiplicity(self, threshold: Array, df: Array) -> Array:
        """P(the largest exceeds the threshold) over P(a given one does), which lies between 1 and their number.

        The errors of the two sampled chances largely cancel, so small p values keep their relative accuracy.
        """
        radius, df = threshold[:, None] / self.centres, df[:, None]
        normal = np.isinf(df[:, 0])
        beyond = np.empty_like(radius)
        beyond[normal] = special.chdtrc(self.rank, radius[normal] ** 2)
        beyond[~normal] = special.fdtrc(self.rank, df[~normal], radius[~normal] ** 2 / self.rank)
        beyond[radius <= 0] = 1
        exceeds = np.where(self.centres > 0, beyond, 1 - beyond)
        each = exceeds @ self.every
        return self.size * np.divide(exceeds @ self.largest, each, out=np.ones(len(each)), where=each > 0)


def _primes(count: int) -> Array:
    sieve = np.ones(20 + 15 * count, bool)
    for n in range(2, int(np.sqrt(len(sieve))) + 1):
        sieve[n * n :: n] = False
    return np.flatnonzero(sieve)[2 : 2 + count].astype(float)
