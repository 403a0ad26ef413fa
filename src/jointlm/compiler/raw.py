"""The columns Z that the pass over rows reduces: each distinct term once, with a dummy for every level.

    Z = [1, terms, outcomes less offsets | dummies of one large factor]

Contrasts wait until the summary shows which levels each outcome uses. The large factor's dummies are never built:
the summary holds its level means.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from jointlm.compiler.encoding import Encoding
from jointlm.compiler.formula import Categorical, Kind
from jointlm.compiler.formula.kinds import MOST_COLUMNS
from jointlm.compiler.rows import Rows, Values
from jointlm.core.linalg import Array, Index
from jointlm.errors import SpecError

_LARGE = 12  # levels from which means are cheaper than dummies


@dataclass(frozen=True, slots=True)
class RawTerm:
    variables: tuple[int, ...]  # ascending; the first varies fastest
    shape: tuple[int, ...]
    start: int


@dataclass(frozen=True)
class RawColumns:
    terms: dict[tuple[int, ...], RawTerm]
    outcomes: range
    large: int | None  # the variable that is summarised by its means
    levels: int  # and its number of levels

    @property
    def width(self) -> int:
        """Without the large factor."""
        return self.outcomes.stop

    @classmethod
    def of(cls, encoding: Encoding) -> "RawColumns":
        sides = (side for r in encoding.responses for side in (r.right, r.instruments) if side)
        keys = dict.fromkeys(tuple(sorted(term)) for side in sides for term in side.terms)
        sizes = [_size(variable.kind) for variable in encoding.variables]
        crossed = {v for key in keys if len(key) > 1 for v in key}
        alone = [key[0] for key in keys if sizes[key[0]] >= _LARGE and key[0] not in crossed]
        large = max(
            (v for v in alone if isinstance(encoding.variables[v].kind, Categorical)),
            key=sizes.__getitem__,
            default=None,
        )
        terms, start = {}, 1
        for key in keys:
            if key != (large,):
                terms[key] = RawTerm(key, tuple(sizes[v] for v in key), start)
                start += prod(terms[key].shape)
        if start > MOST_COLUMNS:
            raise _too_wide(encoding, max(terms.values(), key=lambda term: prod(term.shape)), start)
        outcomes = range(start, start + len(encoding.responses))
        if large is not None:
            terms[large,] = RawTerm((large,), (sizes[large],), outcomes.stop)
        return cls(terms, outcomes, large, 0 if large is None else sizes[large])

    def label(self, encoding: Encoding, column: int) -> str:
        """The outcome or term that a column belongs to."""
        if column in self.outcomes:
            return encoding.names[column - self.outcomes.start]
        term = next((t for t in self.terms.values() if t.start <= column < t.start + prod(t.shape)), None)
        return ":".join(map(encoding.label, term.variables)) if term else "the intercept"

    def builder(self, rows: Rows, Y: list[Array] | None = None) -> "Builder":
        """For a chunk's values. Without outcomes `Y`, their columns are zero."""
        values = list(rows.values)
        for v in rows.gaps.keys() | rows.infinite.keys():
            values[v] = _filled(rows[v])
        if Y is not None and (rows.gaps or rows.infinite or rows.keep is not None):
            Y = [np.where(np.isfinite(y), y, 0) for y in Y]
        return Builder(self, values, Y, rows.size)


@dataclass(frozen=True)
class Builder:
    raw: RawColumns
    values: list[Values | None]
    Y: list[Array] | None
    size: int

    def __call__(self, at: slice | Index) -> Array:
        """Some rows of Z, in Fortran order, less the large factor."""
        raw, n = self.raw, len(range(self.size)[at]) if isinstance(at, slice) else len(at)
        Z = np.empty((raw.width, n))
        Z[0] = 1
        for term in raw.terms.values():
            first = self.values[term.variables[0]]
            if len(term.shape) == 1 and first is not None and first.dtype.kind == "f":
                Z[term.start : term.start + term.shape[0]] = first[at].T
            elif term.start < raw.width:
                self._multiply(term, at, Z[term.start : term.start + prod(term.shape)])
        for j, column in enumerate(raw.outcomes):
            Z[column] = 0 if self.Y is None else self.Y[j][at]
        return Z.T

    def with_dummies(self, at: slice | Index) -> Array:
        """Some rows of Z with the large factor written out."""
        Z, codes = self(at), self.codes(at)
        return Z if codes is None else np.hstack([Z, codes[:, None] == np.arange(self.raw.levels)])

    def codes(self, at: slice | Index) -> Index | None:
        """The large factor on these rows; -1 where it is missing."""
        values = None if self.raw.large is None else self.values[self.raw.large]
        return None if values is None else values[at]

    def _multiply(self, term: RawTerm, at: slice | Index, out: Array) -> None:
        """Each row has one cell of the factors, so only the numeric columns are multiplied out."""
        n = out.shape[1]
        product, offsets, cell, stride = np.ones((1, n)), np.zeros(1, np.intp), np.zeros(n, np.intp), 1
        out[:] = 0
        for v, size in zip(term.variables, term.shape, strict=True):
            if (values := self.values[v]) is None or not size * n:
                return
            if values.dtype.kind == "f":
                product = (values[at].reshape(n, size).T[:, None] * product).reshape(-1, n)
                offsets = (stride * np.arange(size)[:, None] + offsets).ravel()
            else:
                codes = values[at].astype(np.intp)
                product, cell = product * (codes >= 0), cell + stride * np.maximum(codes, 0)
            stride *= size
        out[offsets[:, None] + cell, np.arange(n)] = product


def _size(kind: Kind) -> int:
    return len(kind.levels) if isinstance(kind, Categorical) else len(kind.suffixes)


def _filled(values: Values) -> Values:
    """No outcome that needs a missing value is observed, so any number would do for the fit. The mean lets the
    exclusion check try the column on other outcomes, whatever its origin."""
    if values.dtype.kind != "f":
        return values
    known = np.isfinite(values)
    return np.where(known, values, np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1))


def _too_wide(encoding: Encoding, term: RawTerm, columns: int) -> SpecError:
    variables = [encoding.variables[v] for v in term.variables]
    return SpecError(
        f"the terms have {columns - 1:,} columns, counting one for each level of a factor; the limit is "
        f"{MOST_COLUMNS:,}. The largest is {':'.join(v.name for v in variables)}, with {prod(term.shape):,}. "
        "One factor can have any number of levels, if it is in no interaction.",
        variables[0].expr.span,
    )
