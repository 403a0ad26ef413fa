"""Tests of a system with instruments, beyond those that every such fit makes."""

from collections.abc import Iterator

import numpy as np

from jointlm.core.instruments import FirstStage
from jointlm.core.linalg import independent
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
    """Name, χ² and df. Both need three stages, and so complete rows and a regular Σ̂."""
    system, structure, options = stage.system, solution.restricted.structure, solution.options
    two = least_squares(system, structure, options.divisor, stage)
    three = solution.estimate if options.method == "3sls" else zellner(system, structure, options.divisor, False, stage)
    if not (spare := stage.Z.X.shape[1] - system.rank):
        return
    moments = stage.weighted_moments(three.Sigma)[0] @ stage.Z.dot(three.E)
    yield "Hansen-Sargan", float(moments @ moments), spare
    if max(map(len, structure.blocks)) > 1:
        # As in systemfit, the covariance of two stages has no blocks across outcomes.
        D = stage.projected
        apart = two.Phi @ (D.gram * D.spread(np.diag(two.Sigma.diagonal()))) @ two.Phi
        back = np.diag(two.Sigma.diagonal()[D.owner] ** -0.5)  # to free coefficients, in no outcome's units
        back = back if system.N is None else np.linalg.pinv(back @ system.N) @ back
        gap, V = back @ (two.shift - three.shift), back @ (apart - three.cov) @ back.T
        values, vectors = np.linalg.eigh(V)
        varies = np.abs(values) > 1e-10 * (back @ apart @ back.T).trace()
        if varies.any():
            yield "Hausman", float((gap @ vectors[:, varies]) ** 2 @ (1 / values[varies])), int(varies.sum())
