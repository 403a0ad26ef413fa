"""Tests of a system with instruments, beyond those that every such fit makes."""

from collections.abc import Iterator

import numpy as np

from jointlm.core.estimate import Estimate
from jointlm.core.instruments import FirstStage
from jointlm.core.linalg import Array, independent
from jointlm.core.moments import least_squares, zellner
from jointlm.core.scores import Added, added_to_regressions
from jointlm.results.solution import Solution


def endogeneity_tests(stage: FirstStage) -> Iterator[tuple[int, Added]]:
    """Wu and Hausman's F, of adding an outcome's first-stage fitted values to its least squares."""
    system = stage.system
    for j, block in enumerate(system.bases.blocks):
        fitted, n = independent(stage.projected.X[:, block])[0], system.patterns.together[j, j]
        (added,) = added_to_regressions([system.bases.X[:, block]], fitted, system.Y[:, [j]], n)
        if added.df_num > 0:
            yield j, added


def system_tests(solution: Solution, stage: FirstStage) -> Iterator[tuple[str, float, int]]:
    """Name, χ² and df. All need three stages, and so complete rows and a regular Σ̂."""
    system, structure, options = stage.system, solution.restricted.structure, solution.options
    if not (spare := stage.Z.X.shape[1] - system.rank):
        return
    two = least_squares(system, structure, options.divisor, stage)
    three = zellner(system, structure, options.divisor, False, stage)
    last = solution.estimate if options.method == "3sls" else three
    moments = stage.weighted_moments(last.Sigma)[0] @ stage.Z.dot(last.E)
    yield "Hansen-Sargan", float(moments @ moments), spare
    if max(map(len, structure.blocks)) == 1:
        return
    # Both covariances rest on one Σ̂, so their difference is a covariance too, of rank at most `spare`.
    yield from _hausman("Hausman", two, three, two.cov)
    # systemfit leaves out the blocks across outcomes, and then every coefficient counts as a degree of freedom.
    D = stage.projected
    apart = two.Phi @ (D.gram * D.spread(np.diag(two.Sigma.diagonal()))) @ two.Phi
    yield from _hausman("Hausman (systemfit)", two, last, apart)


def _hausman(name: str, two: Estimate, three: Estimate, cov_two: Array) -> Iterator[tuple[str, float, int]]:
    """d'V⁻d on the rank of V, for the difference d of two estimates and V of their covariances."""
    system = two.system
    back = np.diag(two.Sigma.diagonal()[system.bases.owner] ** -0.5)  # to free coefficients, in no outcome's units
    back = back if system.N is None else np.linalg.pinv(back @ system.N) @ back
    gap = back @ (two.shift - three.shift)
    values, vectors = np.linalg.eigh(back @ (cov_two - three.cov) @ back.T)
    if (varies := np.abs(values) > 1e-10 * (back @ cov_two @ back.T).trace()).any():
        yield name, float((gap @ vectors[:, varies]) ** 2 @ (1 / values[varies])), int(varies.sum())
