"""Whether two fits describe the same data, and whether one model lies within the other."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointlm.compiler import tally
from jointlm.compiler.observed import Observed, Rule
from jointlm.compiler.rows import Rows
from jointlm.compiler.stacking import stack
from jointlm.core.linalg import Array, Index, lengths
from jointlm.core.system import orthonormalise
from jointlm.errors import DataError, listing
from jointlm.results.fitted import Fitted
from jointlm.results.predictor import offsets
from jointlm.results.result import Result
from jointlm.results.solution import Solution

_OUTSIDE = 1e-6  # the share of a direction that must lie outside a span for it to count as outside


@dataclass(frozen=True)
class Sample:
    """A fit's used rows, with one arbitrary member of its mean model. If another model holds that, it holds all."""

    name: str
    result: Result
    used: Index  # positions among all units
    Y: Array  # (n, q); NaN where not observed
    weights: Array
    means: Array  # (n, q)

    @classmethod
    def of(cls, name: str, result: Result) -> "Sample":
        problem = result.with_rows("compare").problem
        fitted = Fitted.of(result)
        fitted = replace(fitted, predictor=replace(fitted.predictor, beta=_arbitrary_coefficients(result)))

        def read(rows: Rows) -> tuple[Array, Array, Array]:
            weights = np.ones(rows.size) if rows.weights is None else rows.weights
            return fitted.outcomes(rows), weights, fitted.predictor(rows)

        with np.errstate(invalid="ignore"):
            Y, weights, means = map(np.concatenate, zip(*problem.study.table.map(read), strict=True))
        used = np.flatnonzero(~np.isnan(Y).all(axis=1))
        return cls(name, result, used, Y[used], weights[used], means[used])

    @cached_property
    def solution(self) -> Solution:
        return self.result.with_rows("compare")

    def places_in(self, other: "Sample") -> list[int]:
        """Where the other has each of our outcomes: by name if it has those names, else by position."""
        ours, theirs = self.result.encoding.names, other.result.encoding.names
        return list(map(theirs.index, ours)) if set(ours) == set(theirs) else list(range(len(ours)))

    def has_values_of(self, other: "Sample") -> bool:
        """Whether the outcomes and the weights are the same, row by row."""
        Y = other.Y[:, self.places_in(other)]
        slack = 1e-13 * np.abs(Y) + 1e-9 * np.nanstd(Y, axis=0)
        close = (np.abs(self.Y - Y) <= slack) | (np.isnan(self.Y) & np.isnan(Y))
        return bool(close.all()) and np.allclose(self.weights, other.weights, rtol=1e-12, atol=0)

    def in_order_of(self, other: "Sample") -> "Sample":
        """With our rows matched to the other's by their outcomes, then their weights, then the variables of both."""
        names = [{v.name for v in x.result.encoding.variables} for x in (self, other)]
        ours, theirs = self._sorting(other, names[0] & names[1]), other._sorting(other, names[0] & names[1])
        at = ours[np.argsort(theirs)]
        return replace(self, used=self.used[at], Y=self.Y[at], weights=self.weights[at], means=self.means[at])

    def _sorting(self, like: "Sample", shared: set[str]) -> Index:
        encoding = self.result.encoding
        wanted = sorted((x.name, x.level, v) for v, x in enumerate(encoding.variables) if x.name in shared)

        def read(rows: Rows) -> Array:
            return np.column_stack([np.zeros(rows.size), *(rows[v] for *_, v in wanted)])

        ties = np.concatenate(list(self.solution.problem.study.table.map(read)))[self.used]
        return np.lexsort([*ties.T[::-1], self.weights, *self.Y[:, like.places_in(self)].T])

    def matched_to(self, other: "Sample") -> "Sample":
        """The same rows in the other's order. Other rows, outcomes or weights are an error."""
        both, ours, theirs = f"{other.name} and {self.name}", self.result.encoding, other.result.encoding
        names = f"{listing(theirs.names)}, against {listing(ours.names)}"
        if (len(ours.names), len(ours.kept)) != (len(theirs.names), len(theirs.kept)):
            raise DataError(f"{both} have different outcomes, or shares, so their likelihoods do not compare: {names}.")
        counts = [f"{np.isfinite(x.Y).sum():,} values on {len(x.Y):,} units" for x in (other, self)]
        if counts[0] != counts[1]:
            raise DataError(
                f"{both} were fitted to different rows ({listing(counts)}), so their likelihoods do not compare. "
                "Drop the rows on which any of their predictors is missing, and fit both again."
            )
        if self.has_values_of(other):
            return self
        if (matched := self.in_order_of(other)).has_values_of(other):
            return matched
        if replace(matched, weights=other.weights).has_values_of(other):
            raise DataError(f"{both} have different weights. Give both the same weights(…).")
        raise DataError(
            f"{both} were fitted to different rows, or different outcomes ({names}): their values differ. "
            "They need the same rows and the same transformations."
        )

    def spans(self, other: "Sample") -> bool:
        """Whether our mean model, restrictions and offsets included, fits the other's arbitrary means exactly."""
        if self.result.goodness.free_coefficients < other.result.goodness.free_coefficients:
            return False
        problem, restricted, options = self.solution.problem, self.solution.restricted, self.solution.options
        means = np.zeros((self.used.max() + 1, self.Y.shape[1]))
        means[self.used] = np.nan_to_num(other.means[:, self.places_in(other)])
        summariser = tally.Summariser(_Instead(**vars(problem.rule), means=means), problem.study.raw)
        problem = replace(problem, tally=problem.study.table.reduce(summariser, tally.merge))
        stacked = stack(problem, restricted, options, absorb=bool(self.solution.stacked.absorbed))
        left = lengths(orthonormalise(stacked.stack, stacked.restricted).Y)
        size = np.sqrt(other.result.goodness.residual_squares)[self.places_in(other)][problem.encoding.kept]
        return bool((left <= _OUTSIDE * size + 1e-12 * lengths(stacked.stack.Y)).all())

    def allows(self, other: "Sample") -> bool:
        """Whether our pattern of Σ holds an arbitrary matrix of the other's."""
        ours, theirs = self.solution.restricted.structure, other.solution.restricted
        sd, pattern = np.sqrt(other.solution.estimate.Sigma.diagonal()), theirs.structure
        theta = (sd[pattern.a] * sd[pattern.b])[pattern.free] * np.random.default_rng(0).uniform(1, 2, pattern.size)
        at = np.array(self.places_in(other))[self.result.encoding.kept]
        gap = theirs.embed[at] @ (pattern.origin + pattern.unfold(theta)) @ theirs.embed[at].T - ours.origin
        sd = np.sqrt(other.result.inference.Sigma.diagonal()[at])
        # Each θ is the first entry that it moves, so those entries say what all the rest must be.
        return bool((np.abs(gap - ours.unfold(ours.read(gap))) <= _OUTSIDE * np.outer(sd, sd)).all())


@dataclass(frozen=True, kw_only=True)
class _Instead(Rule):
    """The same rows, with other values for the outcomes."""

    means: Array

    def __call__(self, rows: Rows) -> Observed:
        values = self.means.take(np.arange(rows.start, rows.start + rows.size), axis=0, mode="clip")
        return replace(super().__call__(rows), Y=list((values - offsets(self.encoding, rows)).T))


def _arbitrary_coefficients(result: Result) -> Array:
    """The estimate, moved in every free direction by about the length of the residuals."""
    solution, coefficients = result.with_rows("compare"), result.inference.coefficients
    system, generator = solution.estimate.system, np.random.default_rng(0)
    size, draws = np.sqrt(result.goodness.residual_squares)[result.encoding.kept], generator.uniform(1, 2, system.rank)
    shift = draws * size[system.bases.owner] if system.N is None else system.N @ draws
    beta = coefficients.beta + coefficients.lift[:, : len(shift)] @ shift
    if (absorbed := solution.stacked.absorbed) and coefficients.effects:
        levels = size[absorbed.has].repeat(len(absorbed.weights))
        beta = beta + coefficients.effects.weights @ (levels * generator.uniform(1, 2, len(levels)))
    return beta
