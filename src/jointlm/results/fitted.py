"""Fitted values, residuals and point predictions: a second pass over rows, made when asked for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointlm.compiler.encoding import Encoding
from jointlm.compiler.formula import Categorical
from jointlm.compiler.parameters import Parameters
from jointlm.compiler.raw import RawColumns
from jointlm.compiler.rows import BadRow, Rows, Table, as_numbers
from jointlm.compiler.study import predictors_in
from jointlm.core.linalg import ALIASED, Array, Mask
from jointlm.data import Source
from jointlm.results.result import Result

_BLOCK = 2**17  # numbers in a block of Z


@dataclass(frozen=True)
class Predictor:
    """The fitted means as a function of rows. It holds no data."""

    encoding: Encoding
    raw: RawColumns
    B: Array  # (raw columns, q)
    nulls: dict[int, Array]  # for outcomes with aliased columns: (raw columns, a)
    known: list[dict[int, Mask]]  # for each outcome and each of its factors: the levels that it was fitted to

    @classmethod
    def of(cls, result: Result) -> "Predictor":
        parameters, coefficients, raw = result.inference.parameters, result.inference.coefficients, result.raw
        width, B, nulls = raw.width + raw.levels, [], {}
        for j, design in enumerate(parameters.designs):
            B.append(design.to_raw(coefficients.beta[parameters.block(j)], width))
            if (null := coefficients.null[parameters.block(j)]).any():
                nulls[j] = design.to_raw(null[:, null.any(axis=0)], width)
        return cls(parameters.encoding, raw, np.array(B).T, nulls, _known_levels(parameters))

    def __call__(self, rows: Rows) -> Array:
        """(n, q), with offsets. NaN where a predictor is missing, or the fit does not determine the mean."""
        build, means = self.raw.builder(rows), np.empty((rows.size, self.B.shape[1]))
        step = max(64, _BLOCK // self.raw.width)
        for start in range(0, rows.size, step):
            at = slice(start, start + step)
            Z, codes = build(at), build.codes(at)

            def times(Z: Array, B: Array, codes: "np.typing.NDArray[np.intp] | None" = codes) -> Array:  # type: ignore[assignment]
                return Z @ B[: self.raw.width] + (0 if codes is None else B[self.raw.width + codes])

            means[at] = times(Z, self.B)
            for j, null in self.nulls.items():
                moved = np.abs(times(Z, null)) > 10 * ALIASED * times(np.abs(Z), np.abs(null))
                means[at, j][moved.any(axis=1)] = np.nan
        for j, response in enumerate(self.encoding.responses):
            for v in response.offsets:
                means[:, j] += as_numbers(rows[v])
            means[self.undefined(rows, j), j] = np.nan
        return means

    def undefined(self, rows: Rows, j: int) -> Mask:
        predictors = self.encoding.responses[j].predictors
        undefined = rows.lacking(predictors)
        for v in predictors & rows.infinite.keys():
            undefined |= rows.infinite[v]
        for v, known in self.known[j].items():
            undefined |= ~known[rows[v]]
        return undefined

    def refuse_unusable(self, rows: Rows) -> None:
        """In new data, an infinite value or a level that no outcome was fitted to is an error."""
        for v, infinite in rows.infinite.items():
            cause = f"in {{row}}, {self.encoding.label(v)} is infinite."
            raise BadRow(cause, self.encoding.variables[v].expr.span, rows.start + int(infinite.argmax()))
        for v in {v for known in self.known for v in known}:
            users = [j for j, response in enumerate(self.encoding.responses) if v in response.predictors]
            if all(v in self.known[j] for j in users):
                unseen = ~np.any([self.known[j][v] for j in users], axis=0)[rows[v]] & (rows[v] >= 0)
                variable, at = self.encoding.variables[v], int(unseen.argmax()) if rows.size else 0
                if unseen.any() and isinstance(variable.kind, Categorical):
                    cause = f"in {{row}}, {variable.name} is {variable.kind.levels[rows[v][at]]!r}, a level that the fit did not see."
                    raise BadRow(cause, variable.expr.span, rows.start + at)


def _known_levels(parameters: Parameters) -> list[dict[int, Mask]]:
    """Only for factors of which an outcome lacks some level."""
    known: list[dict[int, Mask]] = [{} for _ in parameters.designs]
    for own, design in zip(known, parameters.designs, strict=True):
        for term in design.terms:
            for v, variable, factor in zip(term.numbers, term.variables, term.factors, strict=True):
                if factor and isinstance(variable.kind, Categorical) and len(factor.levels) < len(variable.kind.levels):
                    own[v] = pd.Index(variable.kind.levels).isin(factor.levels)
    return known


def per_unit(table: Table, function: Callable[[Rows], Array], columns: "tuple[str, ...] | pd.Index") -> pd.DataFrame:  # type: ignore[type-arg]
    """A frame of the function's rows, on the data's own index."""
    return pd.DataFrame(np.concatenate(list(table.map(function))), table.index(), list(columns), copy=False)


def predictions(result: Result, new: Source | None) -> pd.DataFrame:
    predictor, encoding = Predictor.of(result), result.encoding
    if new is None:
        return per_unit(result.with_rows("predict without new data").problem.study.table, predictor, encoding.names)

    def checked(rows: Rows) -> Array:
        predictor.refuse_unusable(rows)
        return predictor(rows)

    return per_unit(predictors_in(encoding, new), checked, encoding.names)


def fitted_values(result: Result, residuals: bool = False) -> pd.DataFrame:
    """NaN where the outcome was not used. Residuals are not scaled by the weights."""
    problem = result.with_rows("resid" if residuals else "fittedvalues").problem
    predictor, responses = Predictor.of(result), problem.encoding.responses

    def on_used_rows(rows: Rows) -> Array:
        observed, values = problem.rule(rows), predictor(rows)
        for j, response in enumerate(responses if residuals else ()):
            values[:, j] = observed.Y[j] + sum(as_numbers(rows[v]) for v in response.offsets) - values[:, j]
        return values if observed.mask is None else np.where(observed.mask.T, values, np.nan)

    with np.errstate(invalid="ignore"):
        return per_unit(problem.study.table, on_used_rows, problem.encoding.names)


def augmented(result: Result) -> pd.DataFrame:
    """The data with `.fitted` and `.resid` columns, named after their outcome if there are several."""
    study = result.with_rows("augment").problem.study
    names = [outcome.name for outcome in study.encoding.spec.outcomes]
    added = {}
    for kind, frame in ((".fitted", fitted_values(result)), (".resid", fitted_values(result, residuals=True))):
        values = study.panel.long_rows(study.encoding, frame.to_numpy().T) if study.panel else frame.to_numpy().T
        added |= {kind if len(names) == 1 else f"{kind}_{name}": x for name, x in zip(names, values, strict=True)}
    return study.source.frame().assign(**added)
