"""The middle of Newey and West's sandwich, which merges over chunks of rows."""

from dataclasses import dataclass

import numpy as np

from jointlm.core.linalg import Array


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
