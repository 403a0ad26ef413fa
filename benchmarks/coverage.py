"""Coverage of 95% intervals and size of 5% joint tests on simulated Gaussian data: coverage.py [DRAWS].

Prints the table of docs/coverage.md. Every method sees the same seeded draws, and every model is true.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from linearmodels.system import SUR
from scipy.special import chdtrc
from threadpoolctl import threadpool_limits

import jointlm


@dataclass(frozen=True)
class Setting:
    name: str
    data: pd.DataFrame  # the predictors, which all draws share
    predictors: dict[str, list[str]]
    Sigma: np.ndarray
    tested: str  # the joint test holds the coefficients of the columns that start so at their true value
    ours: dict[str, dict] = field(default_factory=lambda: {"reml": {}})
    dropout: bool = False
    gaps: float = 0.0  # the share of values that are missing at random

    @property
    def spec(self) -> str:
        lines = [f"{y} ~ {' + '.join(columns)}" for y, columns in self.predictors.items()]
        return "\n".join(lines + ["cluster(site)"] * ("site" in self.data))

    @property
    def L(self) -> np.ndarray:
        terms = [term for columns in self.predictors.values() for term in ["Intercept", *columns]]
        return np.eye(len(terms))[[term.startswith(self.tested) for term in terms]]

    def draw(self, rng: np.random.Generator) -> pd.DataFrame:
        """All coefficients are 0. No estimator's error depends on their values."""
        Y = rng.multivariate_normal(np.zeros(len(self.Sigma)), self.Sigma, len(self.data))
        if "site" in self.data:  # a fifth of the variance lies between clusters
            Y += rng.multivariate_normal(np.zeros(len(self.Sigma)), self.Sigma / 4, 12)[self.data.site]
        for j in range(1, Y.shape[1] if self.dropout else 0):  # a high value at one visit makes leaving likelier
            stays = rng.random(len(Y)) < 1 / (1 + np.exp(1.5 * Y[:, j - 1] - 1.7))
            Y[~stays, j] = np.nan
        if self.gaps:
            Y[rng.random(Y.shape) < self.gaps] = np.nan
        return pd.concat([self.data, pd.DataFrame(Y, columns=list(self.predictors))], axis=1)


def exchangeable(q: int, correlation: float) -> np.ndarray:
    return correlation + (1 - correlation) * np.eye(q)


def settings() -> Iterator[Setting]:
    rng = np.random.default_rng(0)

    def normal(n: int, *names: str) -> pd.DataFrame:
        return pd.DataFrame(rng.normal(size=(n, len(names))), columns=list(names))

    firms = pd.read_csv(Path(__file__).parents[1] / "examples" / "grunfeld.csv")
    Sigma = jointlm.fit("invest ~ value + capital; by(firm, unit = year)", firms, method="ols").sigma.to_numpy()
    wide = firms.assign(firm=pd.factorize(firms.firm)[0]).pivot(index="year", columns="firm")
    data = pd.DataFrame({f"{x}{j}": wide[x, j].to_numpy() for x in ("value", "capital") for j in range(5)})
    methods = {method: {"method": method} for method in ("reml", "ml", "sur")}
    own = {f"y{j}": [f"value{j}", f"capital{j}"] for j in range(5)}
    yield Setting("Grunfeld's design", data, own, Sigma, "value", methods)

    own = {f"y{j}": ["shared", f"x{j}"] for j in range(8)}
    data = normal(40, "shared", *(f"x{j}" for j in range(8)))
    yield Setting("40 rows, 8 outcomes", data, own, exchangeable(8, 0.5), "x")

    own = {f"y{j}": ["trt", f"base{j}"] for j in range(3)}
    for name, n, dropout in ("A trial of 24", 24, False), ("Dropout", 100, True):
        data = normal(n, "base0", "base1", "base2").assign(trt=np.arange(n) % 2.0)
        methods = {"reml": {}} | ({"reml, cr2": {"vcov": "cr2"}} if dropout else {})
        yield Setting(name, data, own, exchangeable(3, 0.6), "trt", methods, dropout)

    site = np.repeat(np.arange(12), [4, 5, 6, 8, 10, 12, 15, 18, 22, 30, 45, 65])
    data = normal(len(site), "x0", "x1") + normal(12, "x0", "x1").to_numpy()[site] / 2
    own, methods = {f"y{j}": ["trt", f"x{j}"] for j in range(2)}, {"reml, cr2": {}, "reml, cr1": {"vcov": "cr1"}}
    data = data.assign(trt=site % 2.0, site=site)
    yield Setting("12 unequal clusters", data, own, exchangeable(2, 0.5), "trt", methods)

    own = {f"y{j}": ["trt", f"base{j}"] for j in range(5)}
    data = normal(60, *(f"base{j}" for j in range(5))).assign(trt=np.arange(60) % 2.0)
    yield Setting("Scattered gaps", data, own, exchangeable(5, 0.6), "trt", gaps=0.3)


def with_jointlm(options: dict, setting: Setting, data: pd.DataFrame) -> tuple[np.ndarray, float, float]:
    """The intervals, the joint test's p value, and whether the exclusion check warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jointlm.fit(setting.spec, data, **options)
    alarm = any("leaves out" in str(warning.message) for warning in caught)
    return fit.conf_int().to_numpy(), fit.test(setting.L).pvalue, alarm


def with_linearmodels(setting: Setting, data: pd.DataFrame) -> tuple[np.ndarray, float, float]:
    """Its two-step SUR on complete rows, with its small-sample correction."""
    data = data.dropna().assign(one=1.0)
    equations = {y: (data[[y]], data[["one", *columns]]) for y, columns in setting.predictors.items()}
    kind = {"cov_type": "clustered", "clusters": data.site} if "site" in data else {"cov_type": "unadjusted"}
    fit = SUR(equations).fit(method="gls", debiased=True, **kind)
    gap, V = setting.L @ fit.params.to_numpy(), setting.L @ fit.cov.to_numpy() @ setting.L.T
    # It has no test across equations, so this is the Wald test that its user would write.
    return fit.conf_int().to_numpy(), chdtrc(len(gap), gap @ np.linalg.solve(V, gap)), np.nan


def row(setting: Setting, name: str, method: Callable, draws: int) -> str:
    rng, covered, rejected, alarms = np.random.default_rng(1), [], [], []
    for _ in range(draws):
        try:
            intervals, p, alarm = method(setting, setting.draw(rng))
        except jointlm.FitError:
            continue
        covered.append((intervals[:, 0] <= 0) & (intervals[:, 1] >= 0))
        rejected.append(p < 0.05)
        alarms.append(alarm)
    each = np.mean(covered, axis=0)
    shares = (f"{x:.1%}".replace("nan%", "") for x in (each.mean(), each.min(), np.mean(rejected), np.mean(alarms)))
    return f"| {setting.name} | {name} | {' | '.join(shares)} | {draws - len(covered)} |"


def main(draws: int = 2000) -> None:
    print("| Setting | Method | Coverage | Lowest | Size | False alarms | No fit |\n| --- | --- |" + " ---: |" * 5)
    for setting in settings():
        for name, options in setting.ours.items():
            print(row(setting, name, partial(with_jointlm, options), draws), flush=True)
        if not setting.gaps:  # which leave it too few complete rows
            print(row(setting, "linearmodels", with_linearmodels, draws), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
