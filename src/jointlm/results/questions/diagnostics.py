"""All the checks of a fit's assumptions, in one place."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from jointlm.core.failure import Failure
from jointlm.core.gls import gls
from jointlm.errors import DataError, SpecError, listing
from jointlm.results.checks import Check
from jointlm.results.derived import remembered
from jointlm.results.distributions import f_tail
from jointlm.results.questions import instruments, residuals
from jointlm.results.result import Result
from jointlm.results.solution import Solution

_COLUMNS = ["test", "outcome", "about", "distribution", "statistic", "df_num", "df_denom", "p_value", "hypothesis"]
_HYPOTHESES = {
    "Breusch-Pagan": "Σ is diagonal",
    "exclusion": "the outcome rightly leaves these terms out (Holm-adjusted)",
    "zero covariance": "the pair's covariance is 0 (Holm-adjusted)",
    "first stage": "the instruments say nothing about the column",
    "Sargan": "the outcome's instruments are unrelated to its errors (Holm-adjusted)",
    "Hansen-Sargan": "all instruments are unrelated to the errors",
    "Hausman": "3SLS is consistent, as 2SLS is (on systemfit's df, which make it slow to reject)",
    "Wu-Hausman": "the outcome's predictors are exogenous",
    "Mardia": "the errors are jointly normal",
    "Mardia skewness": "the errors are jointly normal",
    "Mardia kurtosis": "the errors are jointly normal",
}

_Row = tuple[str, str, str, str, float, float, float, float]


@dataclass(frozen=True, eq=False)
class Diagnostics:
    tests: pd.DataFrame  # a row for each
    outliers: pd.DataFrame  # on the data's own index, the farthest first
    notes: tuple[str, ...] = ()

    def _parts(self) -> list[tuple[str, pd.DataFrame]]:
        tests = self.tests.assign(df_denom=self.tests["df_denom"].where(self.tests["distribution"] == "F"))
        tests = tests.drop(columns="hypothesis").set_index("test").rename_axis(None)
        return [("Tests", tests), ("Largest Mahalanobis residuals", self.outliers)][: 1 + bool(len(self.outliers))]

    def _remarks(self) -> list[str]:
        stated = self.tests.drop_duplicates("test")
        return [*(f"{test}: {claim}." for test, claim in stated[["test", "hypothesis"]].to_numpy()), *self.notes]

    def __repr__(self) -> str:
        tables = [f"{title}\n{table.to_string(na_rep='', float_format=_figure)}" for title, table in self._parts()]
        return "\n\n".join([*tables, "\n".join(["What a small p value rejects", *self._remarks()])])


def _figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def diagnostics(result: Result, outliers: int = 5) -> Diagnostics:
    if not isinstance(outliers, Integral) or isinstance(outliers, bool) or outliers < 0:
        raise SpecError(f"outliers must be how many units to list, not {outliers!r}.")
    notes, farthest = [], pd.DataFrame(columns=residuals.OUTLIER_COLUMNS)
    try:
        farthest = residuals.outliers(result, int(outliers)) if outliers else farthest
    except DataError as error:  # a saved fit, or rows on a cluster
        notes.append(f"No units are listed: {error.cause}")
    except np.linalg.LinAlgError:
        notes.append("No units are listed: Σ̂ is not positive definite.")
    if result.options.vcov != "model":
        notes.append("Only the exclusion check uses the robust vcov; the other tests trust the model's.")
    return Diagnostics(tests(result).copy(), farthest, tuple(notes))


def tests(result: Result) -> pd.DataFrame:
    def compute() -> pd.DataFrame:
        solution = result.with_rows("diagnostics")
        rows = [*_diagonal(solution), *_checks(result), *_instruments(solution)]
        for name, about, distribution, statistic, df, p in residuals.normality(result):
            rows.append((name, "", about, distribution, statistic, df, np.nan, p))
        return pd.DataFrame([(*row, _HYPOTHESES[row[0]]) for row in rows], columns=_COLUMNS)

    return remembered(result, "diagnostics", compute)


def _chi_square(name: str, statistic: float, df: int, outcome: str = "", about: str = "") -> _Row:
    return (
        name,
        outcome,
        about,
        "χ²",
        statistic,
        df,
        np.nan,
        f_tail(statistic / df, df, np.inf) if statistic >= 0 else np.nan,
    )


def _diagonal(solution: Solution) -> Iterator[_Row]:
    """Breusch and Pagan's sum of n r² over pairs, from least-squares residuals, each pair on the rows it shares."""
    system, stage = solution.estimate.system, solution.stage
    patterns, varies = system.patterns, ~system.exact
    E = gls(system, patterns.pairs * np.eye(len(varies)), stage.projected if stage else None).E
    squares = (E**2).T @ (np.ones(E.shape) if patterns.balanced else patterns.seen)
    pairs = np.triu((patterns.together > 2) & np.outer(varies, varies) & (squares * squares.T > 0), 1)
    n = patterns.together
    if patterns.absorbed is not None:  # levels use up a pair's rows only if both outcomes have them
        n = patterns.units[0] - np.minimum.outer(patterns.absorbed, patterns.absorbed)
    if pairs.any():
        statistic = (n * (E.T @ E) ** 2)[pairs] @ (1 / (squares * squares.T)[pairs])
        yield _chi_square("Breusch-Pagan", float(statistic), int(pairs.sum()))


def _checks(result: Result) -> Iterator[_Row]:
    checks = result.checks
    kinds = checks.exclusions, checks.zeros, checks.first_stages, checks.sargan
    for name, found in zip(("exclusion", "zero covariance", "first stage", "Sargan"), kinds, strict=True):
        yield from (_check(name, check) for check in found)


def _check(name: str, check: Check) -> _Row:
    labels = name, check.outcome, listing(check.about, 4)
    if np.isinf(check.df_denom):
        return *labels, "χ²", check.statistic * check.df_num, check.df_num, np.nan, check.p_value
    return *labels, "F", check.statistic, check.df_num, check.df_denom, check.p_value


def _instruments(solution: Solution) -> Iterator[_Row]:
    if not (stage := solution.stage):
        return
    for j, added in instruments.endogeneity_tests(stage):
        figures = added.statistic, added.df_num, added.df_denom
        yield "Wu-Hausman", solution.names[j], "", "F", *figures, f_tail(*figures)
    found = None
    with suppress(Failure, np.linalg.LinAlgError):
        found = list(instruments.system_tests(solution, stage)) if stage.system.patterns.complete else None
    if found is None:
        yield "Hausman", "", "needs complete rows and a regular Σ̂", "χ²", np.nan, np.nan, np.nan, np.nan
    yield from (_chi_square(*test) for test in found or ())
