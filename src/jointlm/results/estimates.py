"""Quantities one at a time: estimate, error, t test and interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jointlm.compiler.quantities import Quantity
from jointlm.core.linalg import Array, Mask
from jointlm.results.distributions import check_alpha, t_critical, t_tail, variance_bound
from jointlm.results.inference import Inference, Linear


@dataclass(frozen=True)
class Estimates:
    value: Array  # NaN where not estimable
    error: Array
    df: Array
    correlation: Mask | None = None  # those that are tested and bounded on the scale of atanh
    variance: Mask | None = None  # those that are bounded as multiples of χ²

    def _scaled(self) -> tuple[Array, Array]:
        if self.correlation is None:
            return self.value, self.error
        r = np.where(self.correlation, self.value, 0)
        with np.errstate(all="ignore"):
            return np.where(self.correlation, np.arctanh(r), self.value), self.error / (1 - r**2)

    @property
    def statistic(self) -> Array:
        """NaN for what is fixed."""
        value, error = self._scaled()
        return value / np.where(error > 0, error, np.nan)

    @property
    def p_value(self) -> Array:
        return 2 * t_tail(np.abs(self.statistic), self.df)

    def interval(self, alpha: float) -> tuple[Array, Array]:
        check_alpha(alpha)
        value, error = self._scaled()
        margin = t_critical(alpha / 2, self.df) * error
        low, high = value - margin, value + margin
        if self.correlation is not None:
            low, high = (np.where(self.correlation, np.tanh(bound), bound) for bound in (low, high))
        if self.variance is not None:
            at = self.variance & (error > 0)
            low[at], high[at] = (variance_bound(value[at], error[at], tail) for tail in (alpha / 2, 1 - alpha / 2))
        return low, high

    def frame(self, index: "pd.Index[Any] | Sequence[str] | None", alpha: float = 0.05) -> pd.DataFrame:
        low, high = self.interval(alpha)
        columns = {"estimate": self.value, "std_error": self.error, "df": self.df, "statistic": self.statistic}
        return pd.DataFrame(columns | {"p_value": self.p_value, "conf_low": low, "conf_high": high}, index=index)  # type: ignore[arg-type]


def of_coefficients(inference: Inference) -> Estimates:
    coefficients = inference.coefficients
    values = np.where(coefficients.aliased, np.nan, coefficients.beta)
    return Estimates(values, inference.standard_errors, inference.coefficient_df())


def of_map(inference: Inference, linear: Linear) -> Estimates:
    inference.refuse_indefinite(inference.involved(linear))
    contrast, known = inference.contrast(linear), inference.estimable(linear) & np.isfinite(linear.value)
    error = np.sqrt(np.maximum(inference.variances(linear, contrast), 0))
    return Estimates(*(np.where(known, x, np.nan) for x in (linear.value, error, inference.df(linear, contrast))))


def of_quantities(inference: Inference, quantities: Sequence[Quantity]) -> Estimates:
    forms = [quantity.form for quantity in quantities]
    return replace(
        of_map(inference, inference.of_forms(forms)), correlation=np.array([f.correlation for f in forms], bool)
    )
