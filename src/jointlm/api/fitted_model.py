"""A fitted model."""

import sys
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointlm.api.display import FitDisplay
from jointlm.api.storage import FitStorage
from jointlm.compiler.options import Options
from jointlm.compiler.restrictions import matrix_forms
from jointlm.core.linalg import Array
from jointlm.data import open_source, single_blas_thread
from jointlm.errors import ModelWarning, SpecError, listing
from jointlm.language import Spec
from jointlm.results import estimates, fitted, matrices
from jointlm.results.hypotheses import Test, wald_test
from jointlm.results.result import Result


def warn(message: str) -> None:
    """A `ModelWarning` that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jointlm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ModelWarning, stacklevel=level)


class Fit(FitDisplay, FitStorage):
    """What `jointlm.fit` returns. Coefficients are indexed by (outcome, term), tied and fixed ones included."""

    def __init__(self, result: Result) -> None:
        self._result, self._inference = result, result.inference

    # What was fitted.

    @property
    def spec(self) -> Spec:
        return self._result.encoding.spec

    @property
    def options(self) -> Options:
        return self._result.options

    @property
    def method(self) -> str:
        return self._result.options.method

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self._result.encoding.names

    @property
    def nobs(self) -> int:
        """The units used."""
        return self._result.nobs

    # Coefficients.

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return matrices.coefficient_index(self._inference.parameters)

    @cached_property
    def _estimates(self) -> estimates.Estimates:
        with single_blas_thread():
            return estimates.of_coefficients(self._inference)

    def _series(self, values: Array, name: str) -> "pd.Series[float]":
        return pd.Series(values, self._index, name=name, copy=True)

    @property
    def params(self) -> "pd.Series[float]":
        """NaN where aliased."""
        coefficients = self._inference.coefficients
        return self._series(np.where(coefficients.aliased, np.nan, coefficients.beta), "estimate")

    @property
    def bse(self) -> "pd.Series[float]":
        return self._series(self._inference.standard_errors, "std_error")

    @property
    def df(self) -> "pd.Series[float]":
        """Degrees of freedom; inf where quantiles are normal."""
        return self._series(self._estimates.df, "df")

    @property
    def tvalues(self) -> "pd.Series[float]":
        return self._series(self._estimates.statistic, "statistic")

    @property
    def pvalues(self) -> "pd.Series[float]":
        return self._series(self._estimates.p_value, "p_value")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._estimates.frame(self._index, alpha)[["conf_low", "conf_high"]]

    def cov_params(self) -> pd.DataFrame:
        coefficients = self._inference.coefficients
        matrices.check_size("the covariance", len(self._index), len(self._index))
        V = coefficients.covariance(coefficients.each)
        V[coefficients.aliased] = V[:, coefficients.aliased] = np.nan
        return pd.DataFrame(V, self._index, self._index)

    @property
    def B(self) -> pd.DataFrame:
        """The coefficients as E[Y] = X B has them: 0 where an outcome leaves a column out."""
        return matrices.Grid(self._inference.parameters).frame(self.params.to_numpy())

    @property
    def sigma(self) -> pd.DataFrame:
        """The estimate of Σ. Under "sur" and "3sls" it is the matrix that weighted the last step."""
        return pd.DataFrame(self._inference.Sigma, list(self.outcomes), list(self.outcomes), copy=True)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each coefficient."""
        return self._estimates.frame(self._index, alpha).reset_index()

    # The fit as a whole.

    @property
    def llf(self) -> float:
        """The log-likelihood; under "reml" the restricted one, which compares only fits with the same mean model."""
        return self._result.goodness.llf

    @property
    def aic(self) -> float:
        return self._result.aic

    @property
    def bic(self) -> float:
        return self._result.bic

    @property
    def rsquared(self) -> "pd.Series[float]":
        return pd.Series(self._result.goodness.r_squared, pd.Index(self.outcomes, name="outcome"), name="r_squared")

    def glance(self) -> pd.DataFrame:
        """One row for the whole fit."""
        row = {"method": self.method, "vcov": self.options.vcov, "nobs": self.nobs, "outcomes": len(self.outcomes)}
        row |= {"llf": self.llf, "aic": self.aic, "bic": self.bic}
        return pd.DataFrame([row | {f"r_squared_{name}": value for name, value in self.rsquared.items()}])

    # Rows. Under `by`, the index is the units.

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """A column for each outcome; NaN on rows that it did not use."""
        return fitted.fitted_values(self._result)

    @property
    def resid(self) -> pd.DataFrame:
        return fitted.fitted_values(self._result, residuals=True)

    def augment(self) -> pd.DataFrame:
        """The data, with fitted values and residuals."""
        return fitted.augmented(self._result)

    def predict(self, new: Any = None) -> pd.DataFrame:
        """Each outcome's mean, on its own scale, for new rows or for those of the fit."""
        return fitted.predictions(self._result, None if new is None else open_source(new))

    # Questions.

    def test(self, hypothesis: str | Sequence[str] | ArrayLike, c: ArrayLike | None = None) -> Test:
        """Test equations such as "y1[age] = y2[age]", joined by commas; or L @ params = c, given a matrix L."""
        inference = self._inference
        with single_blas_thread():
            if _is_text(hypothesis):
                if c is not None:
                    raise SpecError("c goes with a matrix. In an equation, write the value on its right side.")
                quantities = inference.quantities(hypothesis, equations=True)  # type: ignore[arg-type]
                return wald_test(
                    inference, inference.of_forms([q.form for q in quantities]), [q.label for q in quantities]
                )
            L, right = matrix_forms(inference.parameters, hypothesis, 0 if c is None else c)
            return wald_test(inference, inference.of_matrix(L, right), [f"row {i + 1} of L" for i in range(len(L))])

    def estimate(self, expression: str | Sequence[str], alpha: float = 0.05) -> pd.DataFrame:
        """Estimate expressions such as "y1[age] - y2[age]" or "cor(y1, y2)"; nonlinear ones by the delta method."""
        with single_blas_thread():
            quantities = self._inference.quantities(expression)
            found = estimates.of_quantities(self._inference, quantities)
        labels = pd.Index([quantity.label for quantity in quantities], name="quantity")
        if np.isnan(found.value).any():
            warn(
                f"{listing(labels[np.isnan(found.value)])} is not estimable, or has no finite value, and shows as NaN."
            )
        return found.frame(labels, alpha)


def _is_text(hypothesis: object) -> bool:
    return isinstance(hypothesis, str) or (
        isinstance(hypothesis, list | tuple) and any(isinstance(h, str) for h in hypothesis)
    )
