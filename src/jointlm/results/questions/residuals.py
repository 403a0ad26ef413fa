"""What only the rows can show: whether residuals are normal, and which units lie farthest out."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from jointlm.compiler.rows import Rows
from jointlm.core.linalg import Array, invert_triangle, lengths, qr, triangle
from jointlm.results.fitted import Fitted
from jointlm.results.questions import multivariate
from jointlm.results.result import Result

OUTLIER_COLUMNS = ["distance", "df", "p_value", "p_bonferroni", "worst_outcome"]
_MOST_PRODUCTS = 2e11  # rows times outcomes cubed, for the skewness


def _scaled(fitted: Fitted, rows: Rows) -> Array:
    """Residuals with covariance Σ, of the outcomes in the likelihood."""
    with np.errstate(invalid="ignore"):
        E = fitted.residuals(rows)[:, fitted.rule.encoding.kept]
        return E if rows.weights is None else E * np.sqrt(rows.weights)[:, None]


def _complete(fitted: Fitted, rows: Rows) -> Array:
    """With a column of ones first."""
    E = _scaled(fitted, rows)
    E = E[~np.isnan(E).any(axis=1)]
    return np.column_stack([np.ones(len(E)), E])


def _moments(fitted: Fitted, whitener: Array, skewness: bool, rows: Rows) -> Array:
    """The third moments in a row, then the sum of the fourth powers of the lengths."""
    Z = _complete(fitted, rows) @ whitener
    return np.append(multivariate.third_moments(Z if skewness else Z[:0]), np.square(np.square(Z).sum(axis=1)).sum())


def normality(result: Result) -> Iterator[tuple[str, str, str, float, float, float]]:
    """Mardia's two tests on the complete rows, in two passes: name, remark, distribution, statistic, df and p."""
    problem, q = result.with_rows("Mardia's test").problem, len(result.encoding.kept)
    fitted, table = Fitted.of(result), problem.study.table
    T = table.reduce(lambda rows: triangle(_complete(fitted, rows)), lambda a, b: triangle(np.concatenate([a, b])))
    T = qr(T)[1]  # a few rows are left as they are
    n = round(float(T[:, 0] @ T[:, 0]))
    about, skewness = f"{n:,} complete rows", n * q**3 <= _MOST_PRODUCTS
    if n <= q + 1 or (np.abs(T.diagonal()) <= 1e-5 * lengths(T)).any():
        yield "Mardia", f"{about}: too few, or singular", "", np.nan, np.nan, np.nan
        return
    whitener = np.sqrt(n) * invert_triangle(T)[:, 1:]
    sums = table.reduce(partial(_moments, fitted, whitener, skewness), lambda a, b: a + b)
    chi2, df, z = multivariate.mardia(sums[:-1].reshape(q * q, q), sums[-1], n)
    about_skew, chi2 = (about, chi2) if skewness else (f"{about}: too many for {q} outcomes", np.nan)
    yield "Mardia skewness", about_skew, "χ²", chi2, df, float(special.chdtrc(df, chi2))
    yield "Mardia kurtosis", about, "normal", z, np.nan, float(2 * special.ndtr(-abs(z)))


def outliers(result: Result, count: int) -> pd.DataFrame:
    """The units whose squared Mahalanobis `distance` is least likely, for the `df` outcomes that they observe."""
    solution = result.with_rows("the list of outliers")
    Sigma, table = solution.estimate.Sigma, solution.problem.study.table
    fitted = Fitted.of(result)

    def farthest(rows: Rows) -> pd.DataFrame:
        E = _scaled(fitted, rows)
        distance, df = multivariate.squared_distances(Sigma, E), np.isfinite(E).sum(axis=1)
        at = np.flatnonzero(df)
        # Wilson and Hilferty's normal deviate orders χ² of different df, also where p values underflow.
        z = (np.cbrt(distance[at] / df[at]) - 1 + 2 / (9 * df[at])) * np.sqrt(4.5 * df[at])
        best = np.argsort(-z, kind="stable")[:count]
        at = at[best]
        worst = np.nan_to_num(np.abs(E[at]) / np.sqrt(Sigma.diagonal())).argmax(axis=1)
        return pd.DataFrame({"z": z[best], "distance": distance[at], "df": df[at], "worst": worst}, rows.start + at)

    found = pd.concat(table.map(farthest)).nlargest(count, "z")
    p = special.chdtrc(found["df"], found["distance"])
    found = found.assign(p_value=p, p_bonferroni=np.minimum(p * result.nobs, 1))
    found = found.assign(worst_outcome=np.array(solution.names, object)[found["worst"]])
    return found[OUTLIER_COLUMNS].set_axis(table.index()[found.index])
