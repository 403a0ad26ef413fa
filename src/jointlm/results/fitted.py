"""Fitted values and residuals: a second pass over the rows, made when asked for."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jointlm.compiler.observed import Rule
from jointlm.compiler.rows import Rows
from jointlm.core.linalg import Array
from jointlm.results.predictor import Predictor, offsets
from jointlm.results.result import Result


@dataclass(frozen=True)
class Fitted:
    """It goes to where the rows are. Its values are (n, q), with NaN where the outcome was not used."""

    rule: Rule
    predictor: Predictor

    @classmethod
    def of(cls, result: Result) -> "Fitted":
        """The fit determines the means of its own rows, even if a column is aliased only within the tolerance."""
        predictor = Predictor.of(result)
        return cls(result.with_rows("resid").problem.rule, replace(predictor, null=predictor.null[:, :0]))

    def outcomes(self, rows: Rows) -> Array:
        """With their offsets, and shares as they were made to add up."""
        observed = self.rule(rows)
        Y: Array = np.array(observed.Y).T + offsets(self.rule.encoding, rows)
        return Y if observed.mask is None else np.where(observed.mask.T, Y, np.nan)

    def values(self, rows: Rows) -> Array:
        mask, means = self.rule(rows).mask, self.predictor(rows)
        return means if mask is None else np.where(mask.T, means, np.nan)

    def residuals(self, rows: Rows) -> Array:
        """They are not scaled by the weights."""
        return self.outcomes(rows) - self.predictor(rows)

    def both(self, rows: Rows) -> tuple[Array, Array]:
        """The values and the residuals."""
        values = self.values(rows)
        return values, self.outcomes(rows) - values


def fitted_values(result: Result, residuals: bool = False) -> pd.DataFrame:
    """A column for each outcome, on the data's own index."""
    problem = result.with_rows("resid" if residuals else "fittedvalues").problem
    fitted, table = Fitted.of(result), problem.study.table
    with np.errstate(invalid="ignore"):
        values = np.concatenate(list(table.map(fitted.residuals if residuals else fitted.values)))
    return pd.DataFrame(values, table.index(), list(problem.encoding.names), copy=False)


def augmented(result: Result) -> pd.DataFrame:
    """The data with `.fitted` and `.resid` columns, named after their outcome if there are several."""
    problem = result.with_rows("augment").problem
    study, names = problem.study, [outcome.name for outcome in problem.encoding.spec.outcomes]
    data, added = study.source.frame(), dict[str, Array]()
    with np.errstate(invalid="ignore"):
        parts = zip(*study.table.map(Fitted.of(result).both), strict=True)
    for kind, wide in zip((".fitted", ".resid"), map(np.concatenate, parts), strict=True):
        values = study.panel.long_rows(study.encoding, wide.T) if study.panel else wide.T
        added |= {kind if len(names) == 1 else f"{kind}_{name}": x for name, x in zip(names, values, strict=True)}
    return data.assign(**added)
