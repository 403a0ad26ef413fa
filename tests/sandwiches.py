"""Sandwiches as the papers write them, with the whole hat matrix. It builds on dense.py, and not on jointlm."""

import numpy as np
from numpy.linalg import inv, pinv


def power(A, exponent):
    values, vectors = np.linalg.eigh(A)
    kept = values > 1e-9
    return vectors[:, kept] * values[kept] ** exponent @ vectors[:, kept].T


class Sandwich:
    """For whitened regressors X and residuals e, with the cluster of each cell. β = R γ."""

    def __init__(self, X, e, cluster, R):
        self.e, self.bread = e, R @ pinv(X)
        self.rest = np.eye(len(X)) - X @ pinv(X)
        self.groups = [np.flatnonzero(cluster == g) for g in np.unique(cluster)]

    @classmethod
    def of(cls, model, answer, method, cluster):
        """For a `dense.Stacked` and its `dense.Answer`, with the cluster of each unit."""
        X, Z, V = model.X, model.Z, model.V(answer.sigma)
        e = model.y - X @ pinv(model.R) @ (answer.params - model.b0)
        if method in ("ols", "2sls"):
            V, X = np.eye(len(V)), X if Z is None else Z @ pinv(Z) @ X
        elif Z is not None:
            X = V @ Z @ inv(Z.T @ V @ Z) @ Z.T @ X
        white = inv(np.linalg.cholesky(V))
        return cls(white @ X, white @ e, np.tile(cluster, model.q)[model.cells], model.R)

    def _weights(self, exponent):
        return [self.bread[:, g] @ power(self.rest[np.ix_(g, g)], -exponent) for g in self.groups]

    def scores(self, exponent=0.0):
        return np.array([A @ self.e[g] for A, g in zip(self._weights(exponent), self.groups, strict=True)])

    def cov(self, vcov, lags=0):
        scores, G = self.scores({"cr2": 0.5, "cr3": 1}.get(vcov, 0)), len(self.groups)
        kernel = np.maximum(1 - np.abs(np.subtract.outer(range(G), range(G))) / (lags + 1), 0)
        return scores.T @ kernel @ scores * (G / (G - 1) if vcov == "cr1" else 1)

    def wishart_df(self, L):
        p = np.array([L @ A @ self.rest[g] for A, g in zip(self._weights(0.5), self.groups, strict=True)])
        p = inv(np.linalg.cholesky(np.einsum("gsi,gti->st", p, p))) @ p
        P = np.tensordot(p, p, (2, 2))
        return len(L) * (len(L) + 1) / (np.einsum("gsht,gths", P, P) + np.einsum("gshs,gtht", P, P))
