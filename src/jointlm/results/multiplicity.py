"""P values and intervals that hold for a whole family of t tests at once."""

from dataclasses import dataclass

import numpy as np

from jointlm.core.linalg import Array
from jointlm.results.distributions import holm, t_critical
from jointlm.results.extremes import Extremes

ADJUSTMENTS = (None, "holm", "max-t")
MOST_JOINTLY = 1_000  # quantities under max-t


class Unadjusted:
    def p_values(self, p: Array, statistic: Array, df: Array) -> Array:
        """`statistic` is large where the evidence is strong."""
        return p

    def tails(self, tail: float, df: Array) -> Array:
        """What each interval may leave out on one side, if the family may leave out `tail`."""
        return np.full(len(df), tail)


class Holm(Unadjusted):
    """Holm's steps have no intervals of their own, so these are Bonferroni's."""

    def p_values(self, p: Array, statistic: Array, df: Array) -> Array:
        return holm(p)

    def tails(self, tail: float, df: Array) -> Array:
        return np.full(len(df), tail / len(df))


@dataclass(frozen=True)
class MaxT(Unadjusted):
    """Each statistic is referred to the largest of a multivariate t with its own degrees of freedom."""

    extremes: Extremes

    @classmethod
    def of(cls, covariance: Array, two_sided: bool) -> "MaxT":
        sd = np.sqrt(covariance.diagonal())
        return cls(Extremes.of(covariance / np.outer(sd, sd), two_sided))

    def p_values(self, p: Array, statistic: Array, df: Array) -> Array:
        return np.minimum(p * self.extremes.multiplicity(statistic, df), 1)

    def tails(self, tail: float, df: Array) -> Array:
        distinct, at = np.unique(df.astype(np.float32).astype(float), return_inverse=True)
        tails = np.full(len(distinct), tail / len(df))
        for _ in range(100):  # the multiplicity changes slowly with the threshold, so a few steps settle it
            before, tails = tails, tail / self.extremes.multiplicity(t_critical(tails, distinct), distinct)
            if np.allclose(tails, before, rtol=1e-5, atol=0):
                break
        return tails[at]
