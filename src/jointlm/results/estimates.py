"""Quantities one at a time: estimate, error, t test and interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jointlm.compiler.quantities import Quantity
from jointlm.core.linalg import Array, Index, Mask
from jointlm.errors import SpecError
from jointlm.results.distributions import check_alpha, check_choice, directed, t_critical, t_tail, variance_bound
from jointlm.results.inference import Inference, Linear
from jointlm.results.multiplicity import ADJUSTMENTS, MOST_JOINTLY, Holm, MaxT, Unadjusted


@dataclass(frozen=True)
class Estimates:
    value: Array  # NaN where not estimable
    error: Array
    df: Array
    correlation: Mask | None = None  # those that are tested and bounded on the scale of atanh
    variance: Mask | None = None  # those that are bounded as multiples of χ²
    covariance: Callable[[Index], Array] | None = None  # of some of them, which only max-t needs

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
        return self._bounds(np.full(len(self.df), alpha / 2), "two-sided")

    def _bounds(self, tails: Array, alternative: str) -> tuple[Array, Array]:
        value, error = self._scaled()
        margin = t_critical(tails, self.df) * error
        low = value - np.where((alternative == "less") & (error > 0), np.inf, margin)
        high = value + np.where((alternative == "greater") & (error > 0), np.inf, margin)
        if self.correlation is not None:
            low, high = (np.where(self.correlation, np.tanh(bound), bound) for bound in (low, high))
        if self.variance is not None:
            at = self.variance & (error > 0)
            low[at] = 0 if alternative == "less" else variance_bound(value[at], error[at], tails[at])
            high[at] = np.inf if alternative == "greater" else variance_bound(value[at], error[at], 1 - tails[at])
        return low, high

    def frame(
        self,
        index: "pd.Index[Any] | Sequence[str] | None",
        alpha: float = 0.05,
        alternative: str = "two-sided",
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """`adjust` takes as its family all that have a test. Columns name any choice that is not the default."""
        check_alpha(alpha)
        statistic, sides = self.statistic, 2 if alternative == "two-sided" else 1
        evidence, family = directed(statistic, alternative), np.flatnonzero(~np.isnan(statistic + self.df))
        p, tails = sides * t_tail(evidence, self.df), np.full(len(statistic), alpha / sides)
        adjustment = self._adjustment(adjust, family, sides == 2)
        p[family] = adjustment.p_values(p[family], evidence[family], self.df[family])
        tails[family] = adjustment.tails(alpha / sides, self.df[family])
        low, high = self._bounds(tails, alternative)
        columns = {"estimate": self.value, "std_error": self.error, "df": self.df, "statistic": statistic}
        choices = ({"alternative": alternative} if sides == 1 else {}) | ({"adjust": adjust} if adjust else {})
        return pd.DataFrame(columns | {"p_value": p, "conf_low": low, "conf_high": high} | choices, index=index)  # type: ignore[arg-type]

    def _adjustment(self, adjust: str | None, family: Index, two_sided: bool) -> Unadjusted:
        check_choice("adjust", adjust, ADJUSTMENTS)
        if adjust is None or len(family) < 2:
            return Unadjusted()
        if adjust == "holm":
            return Holm()
        if len(family) > MOST_JOINTLY:
            raise SpecError(f'max-t takes up to {MOST_JOINTLY:,} quantities, not {len(family):,}. Use adjust="holm".')
        assert self.covariance
        return MaxT.of(self.covariance(family), two_sided)


def of_coefficients(inference: Inference) -> Estimates:
    coefficients = inference.coefficients
    values = coefficients.estimates

    def covariance(at: Index) -> Array:
        return _covariance(inference, inference.of_matrix(picking(at, len(values))))

    return Estimates(values, inference.standard_errors, inference.coefficient_df(), covariance=covariance)


def of_map(inference: Inference, linear: Linear) -> Estimates:
    inference.refuse_indefinite(inference.involved(linear))
    contrast, known = inference.contrast(linear), inference.estimable(linear) & np.isfinite(linear.value)
    error = np.sqrt(np.maximum(inference.variances(linear, contrast), 0))
    value, error, df = (np.where(known, x, np.nan) for x in (linear.value, error, inference.df(linear, contrast)))

    def covariance(at: Index) -> Array:
        return _covariance(inference, Linear(value[at], linear.L[at], None if linear.S is None else linear.S[at]))

    return Estimates(value, error, df, covariance=covariance)


def of_quantities(inference: Inference, quantities: Sequence[Quantity]) -> Estimates:
    forms, parameters = [quantity.form for quantity in quantities], inference.parameters
    variances = {parameters.entry(j, j): value for j, value in enumerate(inference.Sigma.diagonal())}
    return replace(
        of_map(inference, inference.of_forms(forms)),
        correlation=np.array([form.correlation for form in forms], bool),
        variance=np.array([[*map(variances.get, form.slopes)] == [form.value] for form in forms], bool),
    )


def picking(at: Index, count: int) -> "csr_array[np.float64]":
    """The map that picks some of `count` coefficients."""
    return csr_array((np.ones(len(at)), at, np.arange(len(at) + 1)), (len(at), count))


def _covariance(inference: Inference, linear: Linear) -> Array:
    inference.refuse_indefinite(np.atleast_2d(inference.involved(linear).any(axis=0)))
    return inference.covariance(linear, inference.contrast(linear))
