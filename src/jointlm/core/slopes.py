"""The terms of REML and Kenward–Roger in P_r = D'V⁻¹V_rV⁻¹D, the slope of the normal equations along Σ_r.

A matrix P_r for each direction is quickest while they fit in memory, and with several patterns there is no other way.
With one pattern, P_r is G times W Σ_r W block by block, and the sums contract without forming it. If no errors covary,
P_r is diagonal.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from jointlm.core.failure import Cause, Failure
from jointlm.core.linalg import Array, batches
from jointlm.core.patterns import Columns
from jointlm.core.structure import Structure

_SMALL = 2e6  # numbers below which explicit matrices always win
_MOST = 2.1e8  # numbers in the largest array; a few such are alive at once


class Forms(Protocol):
    """All that a finished fit asks of the P_r."""

    def forms(self, U: Array, V: Array) -> Array:
        """(k, m): u_i'P_r v_i, for the k columns of U and V. V may have one column for all."""


class Slopes(Forms, Protocol):
    def traces(self) -> Array:
        """(m, m): tr(Φ P_r Φ P_s)."""

    def products(self, w: Array) -> Array:
        """(P, P): the sum over r and s of w_rs P_r Φ P_s."""


def slopes(bases: Columns, structure: Structure, LW: Array, Phi: Array) -> Slopes:
    if len(structure.blocks) == len(structure.origin):
        return Uncorrelated(bases, structure, LW.max(axis=0), Phi)
    explicit, contracted = structure.size * Phi.size, LW[0].size ** 2 if len(LW) == 1 else np.inf
    if min(explicit, contracted) > _MOST:
        raise Failure(Cause.TOO_LARGE)
    if explicit > max(_SMALL, contracted):
        return _Contracted(bases, structure, LW[0], Phi)
    return Explicit(_matrices(bases, structure, LW), Phi)


def _matrices(bases: Columns, structure: Structure, LW: Array) -> Array:
    if len(LW) == 1:
        return bases.gram * bases.spread(LW[0].T @ structure.unfold(np.eye(structure.size)) @ LW[0])
    P = np.zeros((structure.size, *bases.gram.shape))
    by_outcome = np.ascontiguousarray(LW.transpose(2, 1, 0))
    for j, rows in enumerate(bases.blocks):
        grams = bases.patterns.cross(bases.X[:, rows.start :], bases.X[:, rows])
        at_a, at_b = (by_outcome[j, entry] * structure.half[:, None] for entry in (structure.a, structure.b))
        for k, columns in enumerate(bases.blocks[j:], j):
            weights = structure.tie((at_a * by_outcome[k, structure.b] + at_b * by_outcome[k, structure.a]).T)
            gram = grams[:, columns.start - rows.start : columns.stop - rows.start]
            P[:, columns, rows] = np.tensordot(weights, gram, (0, 0))
            P[:, rows, columns] = P[:, columns, rows].swapaxes(1, 2)
    return P


@dataclass(frozen=True)
class Explicit:
    P: Array  # (m, P, P)
    Phi: Array

    @cached_property
    def _PhiP(self) -> Array:
        return (self.Phi @ self.P).reshape(len(self.P), self.Phi.size)

    def traces(self) -> Array:
        return self._PhiP @ self._PhiP.reshape(self.P.shape).swapaxes(1, 2).reshape(self._PhiP.shape).T

    def products(self, w: Array) -> Array:
        tall = (len(self.P) * len(self.Phi), len(self.Phi))
        return self.P.reshape(tall).T @ (w @ self._PhiP).reshape(tall)

    def forms(self, U: Array, V: Array) -> Array:
        if V.shape[1] == 1:
            return U.T @ (self.P @ V[:, 0]).T
        parts = batches(U.shape[1], len(self.P) * len(U))
        return np.concatenate([np.einsum("rai,ai->ir", self.P @ V[:, at], U[:, at]) for at in parts])


@dataclass(frozen=True)
class Uncorrelated:
    """Each outcome's basis is orthonormal on its own rows, whatever the patterns, so P_r is c_jr I for outcome j."""

    bases: Columns
    structure: Structure
    LW: Array  # (q, q), diagonal
    Phi: Array

    @cached_property
    def _c(self) -> Array:
        return self.structure.tie(self.LW[:, self.structure.a] ** 2)

    def traces(self) -> Array:
        return self._c.T @ (self.bases.own.T @ self.Phi**2 @ self.bases.own) @ self._c

    def products(self, w: Array) -> Array:
        return self.Phi * self.bases.spread(self._c @ w @ self._c.T)

    def forms(self, U: Array, V: Array) -> Array:
        return (U * V).T @ self.bases.own @ self._c


@dataclass(frozen=True)
class _Contracted:
    bases: Columns
    structure: Structure
    LW: Array  # (q, q)
    Phi: Array

    def _through(self, A: Array, B: Array, j: int) -> Array:
        """(q, p_j, P): for each row c of LW, the sum over outcomes k of LW[c, k] A_jk B_k·."""
        rows = self.bases.blocks[j]
        return np.tensordot(self.LW, np.stack([A[rows, k] @ B[k] for k in self.bases.blocks]), 1)

    def traces(self) -> Array:
        # T[j, l, b, d] = sum_km LW[b, k] LW[d, m] tr(G_jk Φ_kl G_lm Φ_mj); then j and l meet LW in turn.
        q, G, blocks = len(self.LW), self.bases.gram, self.bases.blocks
        T = np.empty((q, q, q, q))
        for j in range(q):
            out, back = self._through(G, self.Phi, j), self._through(self.Phi, G, j)
            for l, block in enumerate(blocks[j:], j):  # noqa: E741
                T[j, l] = out[:, :, block].reshape(q, -1) @ back[:, :, block].reshape(q, -1).T
                T[l, j] = T[j, l].T
        for j in range(q):
            T[j] = np.tensordot(self.LW, T[j], 1)
        half = np.empty((q, q, self.structure.size))
        for b in range(q):
            half[:, b] = self.LW @ self.structure.fold(T[:, :, b])
        del T
        return self.structure.fold(half.transpose(2, 0, 1))

    def products(self, w: Array) -> Array:
        # Block (j, m) is the sum over k and l of Ω[j, k, l, m] G_jk Φ_kl G_lm, where Ω is w seen through LW.
        bases, structure, G = self.bases, self.structure, self.bases.gram
        out = np.empty_like(G)
        omega = structure.unfold(w).transpose(1, 2, 0)
        omega = np.tensordot(self.LW.T, omega, 1)
        for j, rows in enumerate(bases.blocks):
            slab = self.LW.T @ structure.unfold(omega[j]) @ self.LW  # [b, l, m]
            through = self._through(G, self.Phi, j)
            mixed = np.empty_like(through)
            for l, block in enumerate(bases.blocks):  # noqa: E741
                mixed[:, :, block] = (slab[:, l].T @ through[:, :, block].reshape(len(slab), -1)).reshape(
                    through[:, :, block].shape
                )
            for m, block in enumerate(bases.blocks):
                out[rows, block] = mixed[m] @ G[:, block]
        return out

    def forms(self, U: Array, V: Array) -> Array:
        return Grams(self.bases.gram[None], self.bases.widths, self.structure, self.LW[None]).forms(U, V)


@dataclass(frozen=True)
class Grams:
    """The P_r of units that observe every outcome, by their cross-products alone: one set, or two if absorbed."""

    grams: Array  # (G, P, P)
    widths: tuple[int, ...]
    structure: Structure
    LW: Array  # (G, q, q)

    def forms(self, U: Array, V: Array) -> Array:
        blocks = [slice(*ends) for ends in pairwise(accumulate(self.widths, initial=0))]
        own, out = np.repeat(np.eye(len(blocks)), self.widths, axis=1), np.zeros((U.shape[1], self.structure.size))
        for gram, LW in zip(self.grams, self.LW, strict=True):
            for at in batches(U.shape[1], LW.size):
                right = V if V.shape[1] == 1 else V[:, at]
                pairs = np.stack([own @ (U[:, at] * (gram[:, k] @ right[k])) for k in blocks])
                out[at] += self.structure.fold(LW @ np.ascontiguousarray(pairs.T) @ LW.T)
        return out
