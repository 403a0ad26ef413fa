"""Which zeros in B each coefficient leans on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointlm.compiler.designs import Design, Term
from jointlm.core.linalg import ALIASED, Array, Mask, batches, lengths
from jointlm.errors import listing
from jointlm.results.exclusions import own_basis, term_label
from jointlm.results.solution import Solution

_NAMED = 3  # zeros for each coefficient
_NEGLIGIBLE = 1e-6  # a bias, in standard errors, from a false zero that is itself one standard error large


@dataclass(frozen=True)
class Zeros:
    """Outcomes here are those in the likelihood."""

    solution: Solution
    suspects: list[list[Term]]  # for each outcome, the terms whose absence from the others could move it

    @cached_property
    def _design(self) -> Design:
        return Design(tuple({id(term): term for terms in self.suspects for term in terms}.values()))

    @cached_property
    def _spans(self) -> dict[int, range]:
        return dict(zip(map(id, self._design.terms), self._design.spans, strict=True))

    @cached_property
    def _columns(self) -> Array:
        return self._design.of(self.solution.stacked.Z)

    @cached_property
    def _outside(self) -> Array:
        """(q, columns): the length of what each outcome's design does not span of each column; 0 if it has it."""
        seen, sizes = self.solution.estimate.system.patterns.seen, lengths(self._design.of(self.solution.stacked.whole))
        outside = np.zeros((seen.shape[1], len(sizes)))
        for k in range(len(outside)):
            Q, C = own_basis(self.solution, k), self._columns * seen[:, [k]]
            outside[k] = lengths(C - Q @ (Q.T @ C))
        return outside * (outside > ALIASED * sizes)

    @cached_property
    def _precisions(self) -> Array:
        return self.solution.estimate.system.patterns.precisions(self.solution.estimate.Sigma)[0]

    def lacking(self, k: int, term: Term) -> Mask:
        """The columns of a term that outcome k leaves out."""
        return self._outside[k, self._spans[id(term)]] > 0

    @cached_property
    def widths(self) -> list[int]:
        """For each outcome, the columns of the terms that it leaves out, wholly or in part."""
        return [sum(t.width for t in terms if self.lacking(k, t).any()) for k, terms in enumerate(self.suspects)]

    def behind(self, j: int, lift: Array) -> list[str]:
        """For each of some coefficients of outcome j, given by their rows of `lift`: its zeros, weightiest first."""
        encoding, names, terms = self.solution.problem.encoding, self.solution.names, self.suspects[j]
        labels = [term_label(encoding, term) for term in terms]
        whole, absorbed = [], self.solution.stacked.absorbed
        if absorbed and absorbed.has[j]:
            factor, Sigma = encoding.label(self.solution.problem.study.raw.large or 0), self.solution.estimate.Sigma
            whole = [f"{names[k]}[{factor}]" for k in np.flatnonzero(~absorbed.has & (Sigma[j] != 0))]
        found = []
        for row in self._biases(j, lift):
            count, first = int((row > _NEGLIGIBLE).sum()), np.argsort(-row)[:_NAMED].tolist()
            zeros = [*whole, *(f"{names[i // len(terms)]}[{labels[i % len(terms)]}]" for i in first[:count])][:_NAMED]
            more = count + len(whole) - len(zeros)
            found.append(listing([*zeros, f"{more:,} more"] if more else zeros))
        return found

    def _biases(self, j: int, lift: Array) -> Array:
        """(coefficients, q × terms): the bias, in its own standard errors, if a zero is false by one of its own.

        A coefficient is a weighted sum of all outcomes' rows. A column missing from outcome k adds to it its inner
        product with the weights on k.
        """
        spans = [self._spans[id(term)] for term in self.suspects[j]]
        columns = [column for span in spans for column in span]
        if not columns or not np.delete(self._outside[:, columns], j, axis=0).any():
            return np.zeros((len(lift), 0))
        estimate, stage, W = self.solution.estimate, self.solution.stage, self._precisions
        D, patterns = stage.projected if stage else estimate.system.bases, estimate.system.patterns
        size = self._outside[:, columns] * np.sqrt(W.diagonal(axis1=1, axis2=2).max(axis=0))[:, None]
        size[j], leaning = 0, lift @ estimate.Phi
        errors = np.sqrt(np.maximum((leaning * lift).sum(axis=1), 1e-300))
        starts, found = np.cumsum([0, *map(len, spans[:-1])]), []
        for at in batches(len(lift), len(D.X) * len(size)):
            parts = np.stack([D.X[:, block] @ leaning[at, block].T for block in D.blocks], axis=1)
            weights = (W if len(W) == 1 else W[patterns.group]) @ parts
            bias = np.abs(np.tensordot(weights, self._columns[:, columns], (0, 0))).swapaxes(0, 1)
            bias /= np.where(size > 0, size, np.inf) * errors[at, None, None]
            found.append(np.maximum.reduceat(bias, starts, axis=2).reshape(len(bias), len(size) * len(spans)))
        return np.concatenate(found)
