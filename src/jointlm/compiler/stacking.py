"""The summaries laid out for the core: all patterns' rows in one stack, with a large factor written out or absorbed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from jointlm.compiler.designs import Design, Term
from jointlm.compiler.options import Options
from jointlm.compiler.problem import Problem
from jointlm.compiler.restrictions import Restricted
from jointlm.compiler.rows import Rows
from jointlm.core.absorbed import Absorbed
from jointlm.core.linalg import Array, Index, Mask, lengths, triangle
from jointlm.core.patterns import Columns, Patterns
from jointlm.core.summary import Part, with_dummies
from jointlm.core.system import Affine, Stack
from jointlm.data import Coded, Column
from jointlm.errors import SpecError

MOST_COEFFICIENTS = 6_000  # that are not absorbed
_MOST_CELLS = 200_000_000  # in the stacked designs
_ABSORBED_FROM = 40  # levels
_AFFORDABLE = 2e10  # cells times the square of the coefficients, up to which a robust vcov may prefer dummies


@dataclass(frozen=True)
class Stacked:
    """Outcomes here are those in the likelihood."""

    stack: Stack
    Z: Array  # the raw columns on the stacked rows
    whole: Array  # the same, with the rows of level means even if no outcome observes them
    designs: tuple[Design, ...]  # without an absorbed factor and the intercept that goes with it
    order: Index  # the core's coefficients among all: those with a column, then those of a share that is left out
    restricted: Affine | None
    absorbed: Absorbed | None = None


def stack(problem: Problem, restricted: Restricted, options: Options, absorb: bool = True) -> Stacked:
    """A large factor is absorbed where that is possible. With `absorb` false, only where there is no other way."""
    raw, parameters = problem.study.raw, problem.parameters
    obstacle = _obstacle(problem, restricted, options) if raw.levels >= _ABSORBED_FROM else "it is small"
    rows = sum(len(part.T) + (len(part.levels.codes) if part.levels else 0) for part in problem.tally.parts.values())
    fits = parameters.count <= MOST_COEFFICIENTS and rows * max(parameters.count, raw.width + raw.levels) <= _MOST_CELLS
    if obstacle is None and options.vcov != "model" and not _nested(problem):
        # Such levels have robust errors, and leverage across clusters, which only their dummies show.
        work = problem.nobs * len(parameters.designs) * parameters.count**2
        absorb &= work * (options.draws if options.vcov == "bootstrap" else 1) > _AFFORDABLE
        if options.vcov in ("cr2", "cr3"):
            obstacle = (
                f'vcov="{options.vcov}" needs each of its levels to lie within one cluster. '
                'Name it in cluster(…), or use vcov="cr1"'
            )
    if obstacle is None and (absorb or not fits):
        return _absorbing(problem, restricted)
    if not fits:
        raise _too_large(problem, obstacle)
    return written_out(problem, restricted)


def written_out(problem: Problem, restricted: Restricted) -> Stacked:
    parameters, kept = problem.parameters, problem.encoding.kept
    designs = tuple(parameters.designs[j] for j in kept)
    data, Z = _with_dummies(problem, designs, list(problem.tally.parts.values()), problem.observed[:, kept])
    order = np.arange(parameters.count)
    if len(kept) < len(parameters.designs):
        order = np.argsort(~np.isin(parameters.owner, kept), kind="stable")
    return Stacked(data, Z, Z, designs, order, _reordered(restricted.beta, order))


def restack(problem: Problem, stacked: Stacked, parts: Mapping[int, Part]) -> Stack:
    """The same model on other rows, whose summaries are numbered as the patterns of `stacked`."""
    if stacked.absorbed:
        return _within(problem, stacked.designs, parts[0], stacked.absorbed.has)[0]
    observed = stacked.stack.designs.patterns.observed[list(parts)]
    return _with_dummies(problem, stacked.designs, list(parts.values()), observed)[0]


def _with_dummies(
    problem: Problem, designs: Sequence[Design], parts: list[Part], observed: Mask
) -> tuple[Stack, Array]:
    rows = [with_dummies(part, problem.study.raw.levels) for part in parts]
    by_size = sorted(range(len(parts)), key=lambda g: (len(rows[g]), observed[g].tobytes()))
    counts = np.array([parts[g].count for g in by_size], float)
    patterns = Patterns(observed[by_size], counts, tuple(len(rows[g]) for g in by_size))
    Z, kept = np.concatenate([rows[g] for g in by_size]), problem.encoding.kept
    instruments = problem.instruments and side_by_side(Z, [problem.instruments[j] for j in kept], patterns)
    log_weight = float(np.array([parts[g].log_weight for g in by_size]) @ patterns.observed.sum(axis=1))
    return Stack(
        side_by_side(Z, designs, patterns), _outcomes(problem, Z, patterns), log_weight, instruments or None
    ), Z


def side_by_side(Z: Array, designs: Sequence[Design], patterns: Patterns) -> Columns:
    columns = Columns(np.hstack([design.of(Z) for design in designs]), tuple(d.width for d in designs), patterns)
    if not patterns.complete:
        columns.X[~patterns.seen[:, columns.owner]] = 0
    return columns


def _outcomes(problem: Problem, Z: Array, patterns: Patterns) -> Array:
    Y = Z[:, [problem.study.raw.outcomes[j] for j in problem.encoding.kept]]
    return Y if patterns.complete else Y * patterns.seen


def _reordered(affine: Affine | None, order: Index) -> Affine | None:
    if affine is None or np.array_equal(order, np.arange(len(affine.origin))):
        return affine
    free = np.isin(affine.free, order)
    return Affine(affine.R[order][:, free], affine.origin[order], affine.free[free])


def _large_term(problem: Problem, design: Design) -> Term | None:
    return next((term for term in design.terms if term.numbers == (problem.study.raw.large,)), None)


def _without_large(problem: Problem, design: Design) -> Design:
    """The terms that are left once the large factor, with the intercept, is absorbed."""
    if (large := _large_term(problem, design)) is None:
        return design
    return Design(tuple(term for term in design.terms if term.numbers and term is not large))


def _is_absorbed(problem: Problem) -> Mask:
    """(P,): the coefficients of the large factor, and the intercepts that go with them."""
    flags = []
    for design in problem.parameters.designs:
        left = {id(term) for term in _without_large(problem, design).terms}
        flags.append(np.repeat([id(term) not in left for term in design.terms], [term.width for term in design.terms]))
    return np.concatenate(flags).astype(bool)


def _obstacle(problem: Problem, restricted: Restricted, options: Options) -> str | None:
    """Why the large factor cannot be absorbed, with the way out."""
    designs = problem.parameters.designs
    terms = [_large_term(problem, design) for design in designs]
    if not any(terms):
        return "it is only an instrument"
    if not problem.observed.all():
        return 'some rows are incomplete; missing="drop" leaves those out'
    if options.instrumented or problem.encoding.shares:
        return "the model has instruments or outcomes that add up"
    if options.iterate and options.method == "sur" and not all(terms):
        return 'only some outcomes have it; method="ml" iterates to the same end'
    for design, term in zip(designs, terms, strict=True):
        if term and not _gives_each_level_an_intercept(design, term):
            return "it needs treatment contrasts and an intercept, or to be the first factor of a formula without one"
    if (affine := restricted.beta) is not None:
        absorbed = _is_absorbed(problem)
        free = np.isin(affine.free, np.flatnonzero(absorbed))
        if free.sum() < absorbed.sum() or affine.R[:, free].nnz > free.sum():
            return "restrictions involve it, or an intercept that goes with it"
    return None


def _gives_each_level_an_intercept(design: Design, term: Term) -> bool:
    intercept, contrasted = not design.terms[0].numbers, bool(term.factors[0] and term.factors[0].contrast)
    return term.mix is None and intercept == contrasted


def _absorbing(problem: Problem, restricted: Restricted) -> Stacked:
    (part,) = problem.tally.parts.values()
    levels, parameters = part.levels, problem.parameters
    assert levels is not None
    has = np.array([_large_term(problem, design) is not None for design in parameters.designs])
    designs = tuple(_without_large(problem, design) for design in parameters.designs)
    if sum(design.width for design in designs) > MOST_COEFFICIENTS:
        raise _too_large(problem, None)
    data, Z, whole = _within(problem, designs, part, has)
    order = np.flatnonzero(~_is_absorbed(problem))
    means = Columns(
        np.hstack([design.of(levels.means) for design in designs]), data.designs.widths, data.designs.patterns
    )
    absorbed = Absorbed(
        has, levels.weights, means, levels.means[:, problem.study.raw.outcomes], _effects(problem, levels.codes)
    )
    return Stacked(data, Z, whole, designs, order, _reordered(restricted.beta, order), absorbed)


def _within(problem: Problem, designs: Sequence[Design], part: Part, has: Mask) -> tuple[Stack, Array, Array]:
    """Deviations within levels are one pattern. The level means are a second, seen by outcomes without the factor."""
    levels = part.levels
    assert levels is not None
    L, between = len(levels.codes), triangle(np.sqrt(levels.weights)[:, None] * levels.means)
    blocks = [part.T] if has.all() else [part.T, between]
    observed, counts = np.array([np.ones_like(has), ~has]), np.array([part.count - L, L], float)
    patterns = Patterns(observed[: len(blocks)], counts[: len(blocks)], tuple(map(len, blocks)), L * has)
    Z, whole = np.concatenate(blocks), np.concatenate([part.T, between])
    sizes = lengths(np.hstack([design.of(whole) for design in designs]))
    data = Stack(
        side_by_side(Z, designs, patterns), _outcomes(problem, Z, patterns), len(has) * part.log_weight, None, sizes
    )
    return data, Z, whole


def cluster_labels(cluster: Column, at: slice | Index) -> tuple[Index, NDArray[Any]]:
    """The clusters of some rows, numbered as they first appear, with labels that mean the same in every chunk."""
    if not isinstance(cluster, Coded):
        return pd.factorize(cluster[at] + 0.0)  # -0.0 is 0.0
    numbers, codes = pd.factorize(cluster.codes[at])
    return numbers, np.array(cluster.levels, object)[codes]


def _nested(problem: Problem) -> bool:
    """Whether each level of the large factor lies within one cluster. It takes a pass."""
    rule, large = problem.rule, problem.study.raw.large
    if large is None or not problem.encoding.spec.directive("cluster"):
        return False

    def distinct(*tables: pd.DataFrame) -> pd.DataFrame:
        """Two clusters for a level are enough to tell."""
        return pd.concat(tables).drop_duplicates().groupby("level").head(2)

    def pairs(rows: Rows) -> pd.DataFrame:
        assert rows.cluster is not None
        mask = rule(rows).mask
        used = slice(None) if mask is None else np.flatnonzero(mask.any(axis=0))
        numbers, labels = cluster_labels(rows.cluster, used)
        found = distinct(pd.DataFrame({"level": rows[large][used], "cluster": numbers}))
        return found.assign(cluster=pd.Series(labels[found["cluster"]], found.index, object))

    return bool(problem.study.table.reduce(pairs, distinct)["level"].is_unique)


def _effects(problem: Problem, codes: Index) -> "csr_array[np.float64]":
    """(P, outcomes with the factor × levels): the coefficients in terms of each level's own intercept."""
    parameters, first = problem.parameters, problem.study.raw.width
    entries: list[tuple[Index, Index, float]] = []
    block = 0
    for start, design in zip(parameters.starts, parameters.designs, strict=False):
        if term := _large_term(problem, design):
            span = next(span for other, span in zip(design.terms, design.spans, strict=True) if other is term)
            own, at = start + np.arange(span.start, span.stop), np.searchsorted(codes, np.array(term.picks) - first)
            entries.append((own, block + at, 1.0))
            if len(at) < len(codes):
                reference = block + np.delete(np.arange(len(codes)), at)
                entries += [(own, reference.repeat(len(at)), -1.0), (np.array([start]), reference, 1.0)]
            block += len(codes)
    rows, columns, signs = zip(*entries, strict=True)
    values = np.repeat(signs, [len(row) for row in rows])
    return csr_array((values, (np.concatenate(rows), np.concatenate(columns))), (parameters.count, block))


def _too_large(problem: Problem, obstacle: str | None) -> SpecError:
    raw, count = problem.study.raw, problem.parameters.count
    cause = f"the model has {count:,} coefficients; the limit is {MOST_COEFFICIENTS:,}"
    if count <= MOST_COEFFICIENTS:
        cause = f"the model's {raw.width + raw.levels - 1:,} columns need too much memory"
        if len(problem.tally.parts) > 1:
            cause += f" on {len(problem.tally.parts):,} patterns of missing values"
    if raw.large is None or raw.levels < _ABSORBED_FROM or obstacle is None:
        return SpecError(f'{cause}. Fit fewer outcomes or terms at a time, or use missing="drop".')
    variable = problem.encoding.variables[raw.large]
    return SpecError(
        f"{cause}. A factor such as {variable.name}, with its {raw.levels:,} levels, does not count if it is absorbed, "
        f"but that cannot be done here: {obstacle}.",
        variable.expr.span,
    )
