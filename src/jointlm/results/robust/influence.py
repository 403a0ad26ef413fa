"""A fit as least squares on whitened cells, row by row: what every sandwich is made from.

Each unit has a cell for each outcome. Over all units the whitened design U has orthonormal columns, so the estimate's
error is z = U'e in those coordinates, its covariance under the model is I, and the hat matrix is UU'.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointlm.core.linalg import Array, Index, Mask, independent, invert_triangle, lengths
from jointlm.core.structure import Structure


@dataclass(frozen=True, slots=True)
class Block:
    """Rows of the raw columns times √weight, or triangles that stand for them. The first column is the constant."""

    Z: Array  # (n, K)
    pattern: Index  # (n,), of observed outcomes
    count: Array  # (n,), the units that each row accounts for
    level: Index | None = None  # of the large factor, whose dummy is the constant on that level's rows

    def __len__(self) -> int:
        return len(self.Z)

    def __getitem__(self, at: slice | Index) -> "Block":
        return Block(self.Z[at], self.pattern[at], self.count[at], None if self.level is None else self.level[at])

    @classmethod
    def joined(cls, blocks: list["Block"]) -> "Block":
        fields = zip(*((b.Z, b.pattern, b.count, b.level) for b in blocks), strict=True)
        return cls(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))  # type: ignore[arg-type]

    def times(self, M: Array) -> Array:
        """The raw columns times M, which may go on to the large factor's dummies."""
        K = self.Z.shape[1]
        used = np.flatnonzero(M[:K].any(axis=1))
        product = self.Z @ M[:K] if 2 * len(used) > K else self.Z[:, used] @ M[used]
        if len(M) > K and self.level is not None:
            product += (self.Z[:, 0] * (self.level >= 0))[:, None] * M[K + self.level]
        return product


@dataclass(frozen=True)
class Influence:
    maps: Array  # (q, raw columns, p): each outcome's regressors
    residual: Array  # (raw columns, q): each outcome less its fitted value
    whiten: Array  # (patterns, q, q), for the residuals; zero for outcomes that are not observed
    mix: Array  # the same for the regressors. They differ only in the GMM form, whose regressors carry Σ⁻¹
    means: Array | None = None  # (levels, K), of an absorbed factor
    within: Mask | None = None  # (q,), the whitened cells that it is absorbed from

    @property
    def size(self) -> int:
        return int(self.maps.shape[2])

    def residuals(self, block: Block) -> Array:
        """(n, q), whitened."""
        return self._whitened(block, self.residual.T[:, :, None], self.whiten)[:, :, 0]

    def cells(self, block: Block) -> Array:
        """(n, q, p): the rows of U."""
        return self._whitened(block, self.maps, self.mix)

    def scores(self, block: Block, e: Array) -> Array:
        """(n, p): U_i'e_i for each row, without U."""
        total = np.zeros((len(block), self.size))
        for rows, cells in self._views(block):
            weights = by_pattern(self.mix.swapaxes(1, 2), block.pattern, (e * cells)[:, :, None])
            for j, M in enumerate(self.maps):
                total += rows.times(M) * weights[:, j]
        return total

    def widened(self, block: Block, j: int, columns: Array, sizes: Array) -> tuple["Influence", Array]:
        """The fit with these raw `columns` added to outcome j, and the estimates of its new coordinates.

        `block` stands for all the rows. A column is new if what is left of it counts next to its length in `sizes`.
        """
        added = np.zeros((*self.maps.shape[:2], columns.shape[1]))
        added[j] = columns
        rows = len(block) * len(added)
        U, C = self.cells(block).reshape(rows, -1), self._whitened(block, added, self.mix).reshape(rows, -1)
        shared = U.T @ C
        Q, T, kept = independent(C - U @ shared, sizes * lengths(self.mix[:, :, j].T).max())
        added = (added - self.maps @ shared)[:, :, kept] @ invert_triangle(T)
        z = Q.T @ self.residuals(block).ravel()
        return replace(self, maps=np.concatenate([self.maps, added], 2), residual=self.residual - (added @ z).T), z

    def _views(self, block: Block) -> list[tuple[Block, Mask]]:
        """The rows as they are, or less their level's means, with the whitened cells that each kind gives."""
        if self.means is None or self.within is None or block.level is None:
            return [(block, np.ones(len(self.maps), bool))]
        centred = replace(block, Z=block.Z - block.Z[:, :1] * self.means[block.level])
        return [(centred, self.within)] + ([] if self.within.all() else [(block, ~self.within)])

    def _whitened(self, block: Block, maps: Array, mix: Array) -> Array:
        parts = []
        for rows, cells in self._views(block):
            if maps.shape[2] == 1:
                plain = rows.times(maps[:, :, 0].T)[:, :, None]
            else:
                plain = np.stack([rows.times(M) for M in maps]).swapaxes(0, 1)
            parts.append(by_pattern(mix * cells[:, None], block.pattern, plain))
        return sum(parts[1:], parts[0])


@dataclass(frozen=True)
class Products:
    """The scores of Σ̂: tr S_r (vv' − centre) for each unit, where v = `mix` times its whitened residuals."""

    structure: Structure
    mix: Array  # (patterns, q, q)
    centre: Array  # (patterns, q, q)

    @cached_property
    def _expected(self) -> Array:
        return self.structure.fold(self.centre)

    def scores(self, block: Block, e: Array) -> Array:
        v, structure = by_pattern(self.mix, block.pattern, e[:, :, None])[:, :, 0], self.structure
        products = structure.tie(v[:, structure.a] * v[:, structure.b] * (2 * structure.half))
        return products - block.count[:, None] * self._expected[block.pattern]


def by_pattern(A: Array, pattern: Index, x: Array) -> Array:
    """(n, q, k): each row's x times its pattern's matrix."""
    if A.shape[1] == 1:
        return x * A[pattern]
    if len(A) == 1 and x.shape[2] == 1:
        return (x[:, :, 0] @ A[0].T)[:, :, None]  # type: ignore[no-any-return]
    return (A[0] if len(A) == 1 else A[pattern]) @ x


def whiteners(Sigma: Array, pairs: Mask, order: Index) -> tuple[Array, Array]:
    """For each pattern, L and L⁻¹ with LL' the observed block of Σ. They are triangular in this order of outcomes."""
    sd, at = np.sqrt(Sigma.diagonal()), np.argsort(order)
    correlations = np.where(pairs, Sigma / np.outer(sd, sd), np.eye(len(sd)))
    L = np.linalg.cholesky(correlations[:, order][:, :, order])
    root, inverse = (x[:, at][:, :, at] * pairs for x in (L, np.tril(np.linalg.inv(L))))
    return sd[:, None] * root, inverse / sd
