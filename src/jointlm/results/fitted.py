"""Fitted values and residuals: a second pass over the rows, made when asked for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointlm.compiler.observed import Observed, Rule
from jointlm.compiler.rows import Rows, as_numbers
from jointlm.core.linalg import Array
from jointlm.results.predictor import Predictor
from jointlm.results.result import Result


@dataclass(frozen=True)
class Fitted:
    """It goes to where the rows are. Its values are (n, q), with NaN where the outcome was not used."""

    rule: Rule
    predictor: Predictor

    def values(self, rows: Rows) -> Array:
        return _where_used(self.rule(rows), self.predictor(rows))

    def outcomes(self, rows: Rows) -> Array:
        """With their offsets, and shares as they were made to add up."""
        observed = self.rule(rows)
        return _where_used(observed, np.array(observed.Y).T + offsets(self.rule, rows))

    def residuals(self, rows: Rows) -> Array:
        """They are not scaled by the weights."""
        return self.outcomes(rows) - self.predictor(rows)


def offsets(rule: Rule, rows: Rows) -> Array:
    """(n, q): the sum of each outcome's offsets."""
    total = np.zeros((rows.size, len(rule.encoding.responses)))
    for j, response in enumerate(rule.encoding.responses):
        for v in response.offsets:
            total[:, j] += np.nan_to_num(as_numbers(rows[v]), posinf=0, neginf=0)  # such rows are not used
    return total


def _where_used(observed: Observed, values: Array) -> Array:
    return values if observed.mask is None else np.where(observed.mask.T, values, np.nan)


def fitted_values(result: Result, residuals: bool = False) -> pd.DataFrame:
    """A column for each outcome, on the data's own index."""
    problem = result.with_rows("resid" if residuals else "fittedvalues").problem
    fitted, table = Fitted(problem.rule, Predictor.of(result)), problem.study.table
    with np.errstate(invalid="ignore"):
        values = np.concatenate(list(table.map(fitted.residuals if residuals else fitted.values)))
    return pd.DataFrame(values, table.index(), list(problem.encoding.names), copy=False)


def augmented(result: Result) -> pd.DataFrame:
    """The data with `.fitted` and `.resid` columns, named after their outcome if there are several."""
    study = result.with_rows("augment").problem.study
    names = [outcome.name for outcome in study.encoding.spec.outcomes]
    added: dict[str, Array] = {}
    for kind, frame in ((".fitted", fitted_values(result)), (".resid", fitted_values(result, residuals=True))):
        values = study.panel.long_rows(study.encoding, frame.to_numpy().T) if study.panel else frame.to_numpy().T
        added |= {kind if len(names) == 1 else f"{kind}_{name}": x for name, x in zip(names, values, strict=True)}
    return study.source.frame().assign(**added)
