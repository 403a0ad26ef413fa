"""A slow search of the likelihood from many starts, which shares nothing with jointlm's optimiser."""

from typing import NamedTuple

import numpy as np
from numpy.linalg import eigvalsh, inv, pinv, slogdet

EDGE = 1e-7  # a correlation matrix with an eigenvalue below this, or a variance shrunk by this, is on the boundary


class Summit(NamedTuple):
    llf: float
    interior: bool  # stationary, with positive definite Σ and information
    spike: bool  # Σ is singular, but only for fewer rows than any two of those rows' outcomes share


class Likelihood:
    """Unit by unit, for a `Stacked` of tests/dense.py, with β profiled out."""

    def __init__(self, model, reml):
        self.model, self.reml = model, reml
        self.X, self.y = model.unstack(model.X).swapaxes(0, 1), model.unstack(model.y).T  # (n, q, P), (n, q)
        patterns, at, self.counts = np.unique(model.seen, axis=0, return_inverse=True, return_counts=True)
        self.at, self.masks = at.ravel(), patterns[:, :, None] & patterns[:, None, :]
        self.constant = len(model.y) * np.log(2 * np.pi) - 2 * np.log(model.root).sum()
        self.variances = (self.y**2).sum(axis=0) / model.seen.sum(axis=0)

    def room(self, theta):
        """How far Σ is from singular; not above 0 if it is no covariance."""
        Sigma = self.model.sigma(theta)
        v = Sigma.diagonal()
        return min(eigvalsh(Sigma / np.sqrt(np.outer(v, v)))[0], (v / self.variances).min()) if v.min() > 0 else 0

    def _precisions(self, theta):
        padded = np.where(self.masks, self.model.sigma(theta), np.eye(self.model.q))
        return inv(padded) * self.masks, self.counts @ slogdet(padded)[1]

    def __call__(self, theta):
        """The log-likelihood and its gradient."""
        W, logdet = self._precisions(theta)
        W = W[self.at]
        WX = W @ self.X
        Phi = inv(np.tensordot(self.X, WX, ([0, 1], [0, 1])))
        e = self.y - self.X @ (Phi @ np.tensordot(self.y, WX, 2))
        u = np.einsum("ijk,ik->ij", W, e)
        deviance = self.constant + logdet + np.vdot(e, u) - self.reml * slogdet(2 * np.pi * Phi)[1]
        slope = u.T @ u - W.sum(axis=0) + self.reml * np.tensordot(WX @ Phi, WX, ([0, 2], [0, 2]))
        return -deviance / 2, np.tensordot(self.model.S, slope, 2) / 2

    def metric(self, theta):
        """The inverse of ML's expected information."""
        WS = self._precisions(theta)[0][None] @ self.model.S[:, None]
        return 2 * pinv(np.tensordot(WS * self.counts[:, None, None], WS, ([1, 2, 3], [1, 3, 2])), hermitian=True)


def climb(likelihood, theta):
    """BFGS with halved steps, restarted now and then from the expected information."""
    llf, score = likelihood(theta)
    for iteration in range(1500):
        if iteration % 30 == 0:
            H = likelihood.metric(theta)
        step = H @ score
        if step @ score < 1e-11 or likelihood.room(theta) < EDGE:
            break
        for _ in range(40):
            if likelihood.room(theta + step) > EDGE / 10 and (new := likelihood(theta + step))[0] > llf:
                break
            step /= 2
        else:
            break
        change = score - new[1]
        if (curvature := step @ change) > 0:
            turn = np.eye(len(step)) - np.outer(step, change) / curvature
            H = turn @ H @ turn.T + np.outer(step, step) / curvature
        theta, (llf, score) = theta + step, new
    return Summit(float(llf), bool(is_maximum(likelihood, theta)), is_spike(likelihood, theta))


def is_spike(likelihood, theta):
    Sigma, seen = likelihood.model.sigma(theta), likelihood.model.seen
    correlations = Sigma / np.sqrt(np.outer(Sigma.diagonal(), Sigma.diagonal()))
    singular = (eigvalsh(np.where(likelihood.masks, correlations, np.eye(len(Sigma))))[:, 0] < 100 * EDGE)[
        likelihood.at
    ]
    shared = seen[:, seen[singular].all(axis=0)].astype(int)
    return bool(singular.any() and shared.shape[1] > 1 and singular.sum() < (shared.T @ shared).min())


def is_maximum(likelihood, theta):
    if likelihood.room(theta) < 10 * EDGE:
        return False
    values, vectors = np.linalg.eigh(likelihood.metric(theta))
    if values[0] <= 1e-14 * values[-1]:  # some direction of Σ is not identified
        return False
    axes, h = (vectors * np.sqrt(values)).T, 1e-5
    information = (
        np.array([likelihood(theta - h * a)[1] - likelihood(theta + h * a)[1] for a in axes]) @ axes.T / (2 * h)
    )
    return np.abs(axes @ likelihood(theta)[1]).max() < 1e-3 and eigvalsh(information + information.T)[0] > 1e-5


def search(likelihood, starts, rng):
    """Where the climbs end, highest first: one from the true Σ, the others from random ones, some nearly singular."""
    model = likelihood.model
    truth = model.nearest(model.truth)
    thetas = [truth]
    for _ in range(starts - 1):
        root = rng.normal(size=(model.q, model.q + rng.integers(4))) * np.exp(rng.normal(size=(model.q, 1)))
        theta = model.nearest(root @ root.T / model.q)
        while likelihood.room(theta) < 100 * EDGE:
            theta = 0.8 * theta + 0.2 * truth
        thetas.append(theta)
    return sorted((climb(likelihood, theta) for theta in thetas), reverse=True)
