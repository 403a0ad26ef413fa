"""Checks that an estimate exists, made before any search: an optimiser can settle inside an unbounded likelihood."""

import numpy as np

from jointlm.core.failure import Cause, Failure
from jointlm.core.linalg import Index, independent, lengths
from jointlm.core.structure import Structure
from jointlm.core.system import System


def check_rows(system: System, structure: Structure) -> None:
    """Each estimated entry of Σ needs rows of its own, or a tie to entries that have some."""
    together = system.patterns.together
    spare = np.minimum.outer(system.residual_df, system.residual_df) > 0
    informed = ((together > 0) & spare)[structure.a, structure.b]
    if informed.all() or (structure.ties is not None and independent(structure.ties[informed])[2].all()):
        return
    if (short := structure.live.diagonal() & (system.residual_df <= 0)).any():
        raise Failure(Cause.FEW_ROWS, np.flatnonzero(short))
    entry = int(informed.argmin())
    pair = structure.b[entry], structure.a[entry]
    raise Failure(Cause.FEW_JOINT_ROWS if together[pair] else Cause.NEVER_TOGETHER, pair)


def check_residuals(system: System, structure: Structure) -> None:
    """An outcome with no residual has variance 0, unless equations in Σ say otherwise."""
    if system.exact.any():
        own = structure.live.diagonal().copy()
        if structure.ties is not None:
            variance = structure.a == structure.b
            held = (structure.ties[variance & ~system.exact[structure.a]] != 0).any(axis=0)
            own[structure.a[variance & (structure.ties[:, held] != 0).any(axis=1)]] = False
        if (own & system.exact).any():
            raise Failure(Cause.EXACT_FIT, np.flatnonzero(own & system.exact))


def check_bounded(system: System, structure: Structure) -> None:
    """A free block of Σ without ties needs rank [X Y] = rank X + q, or some combination of outcomes fits exactly."""
    for block in structure.free_blocks:
        if len(block) > 1 and len(set(system.linked[block])) == len(block):
            _check_block(system, block)


def _check_block(system: System, block: Index) -> None:
    patterns, inside = system.patterns, np.zeros(system.Y.shape[1], bool)
    inside[block] = True
    whole = np.asarray(patterns.observed[:, block].all(axis=1))
    rows, n = whole[patterns.group], patterns.counts[whole].sum()
    X, Y = system.spans.X[:, inside[system.spans.owner]], system.Y[:, block]
    # Sigma is singular to working precision well before lm would alias a column.
    sizes = np.concatenate([np.ones(X.shape[1]), 100 * lengths(Y[rows])])
    Q, _, kept = independent(np.concatenate([X[rows], Y[rows]], axis=1), sizes)
    if kept[X.shape[1] :].all():
        return
    rank = int(kept[: X.shape[1]].sum())
    if n >= rank + len(block):
        left = Y[rows] - Q[:, :rank] @ (Q[:, :rank].T @ Y[rows])
        weakest = np.abs(np.linalg.svd(left / np.maximum(lengths(Y[rows]), 1e-300), full_matrices=False)[2][-1])
        raise Failure(Cause.SINGULAR, block[weakest > 1e-3 * weakest.max()])
    # Scattered gaps can leave a handful of complete rows among many. The spike that those few put on the boundary
    # is no rival to the maximum that all the other rows support.
    fewest = patterns.together[np.ix_(block, block)].min()
    if fewest == n or fewest < max(rank, *(system.spans.widths[j] for j in block)) + len(block):
        raise Failure(Cause.FEW_JOINT_ROWS, block)
