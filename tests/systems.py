"""Plain descriptions of joint models, which can write their own spec, and a seeded generator of them."""

from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

MOMENT_PATTERNS = ("free", "diagonal", "blocks", "given")  # those that the moment methods take
PATTERNS = (*MOMENT_PATTERNS, "chain", "symmetric", "toeplitz", "equal variances", "one variance", "one covariance")


@dataclass(frozen=True)
class System:
    """A linear equation is `(terms, value)`; a term is `(factor, outcome, column)`, or `(factor, outcome, outcome)`."""

    data: pd.DataFrame = field(repr=False)
    predictors: dict  # outcome -> columns of the data, after an intercept; text is a factor
    instruments: dict = field(default_factory=dict)  # the same, or empty
    restrictions: tuple = ()  # equations in coefficients
    pattern: tuple = ()  # equations in Σ
    groups: tuple = ()  # the outcomes of each bare cov(…)
    weights: str | None = None
    truth: np.ndarray | None = field(default=None, repr=False)  # the Σ that made the data, if they are simulated

    def statements(self):
        def right(columns):
            return " + ".join(columns) or "1"

        lines = [
            f"{y} ~ {right(columns)}" + (f" | {right(self.instruments[y])}" if self.instruments else "")
            for y, columns in self.predictors.items()
        ]
        lines += [equation_text(equation) for equation in self.restrictions]
        lines += [equation_text(equation, _entry) for equation in self.pattern]
        lines += [f"cov({', '.join(group)})" for group in self.groups]
        return lines + ([f"weights({self.weights})"] if self.weights else [])

    @property
    def spec(self):
        return "\n".join(self.statements())


def _entry(a, b):
    return f"var({a})" if a == b else f"cov({a}, {b})"


def equation_text(equation, name="{}[{}]".format):
    terms, value = equation
    left = " + ".join(("" if factor == 1 else f"{factor} * ") + name(a, b) for factor, a, b in terms)
    return f"{left} = {value}"


def random_system(seed, *, q=3, n=30, restrictions=0, pattern="free", missing=0.0, weights=False, instruments=None):
    """Gaussian data and a model that is true of them. `instruments` is None, "common" or "own"."""
    rng = np.random.default_rng(seed)
    names = [f"y{j}" for j in range(q)]
    truth, equations, groups = _random_pattern(rng, names, pattern)
    data = pd.DataFrame(rng.normal(size=(n, 9)), columns=[*(f"x{k}" for k in range(5)), *(f"z{k}" for k in range(4))])
    data["x1"] += 3 + 0.5 * data.x0
    data["w"] = rng.uniform(0.3, 3, n) if weights else 1.0
    errors = rng.multivariate_normal(np.zeros(q), truth, n, method="cholesky") / np.sqrt(data[["w"]].to_numpy())
    predictors = {y: [f"x{k}" for k in rng.permutation(5)[: rng.integers(1, 4)]] for y in names}
    lists = {}
    if instruments:
        data["p"] = data.z0 + data.z1 - data.z2 + data.z3 + 0.3 * errors.sum(axis=1)
        for y, own in predictors.items():
            drawn = [*own, *(f"z{k}" for k in rng.permutation(4)[: rng.integers(2, 4)])]
            lists[y] = drawn if instruments == "own" else list(data.columns[:9])
            own.append("p")
    beta = {(y, x): round(rng.normal(), 1) for y in names for x in ["Intercept", *predictors[y]]}
    for y, error in zip(names, errors.T, strict=True):
        data[y] = beta[y, "Intercept"] + sum(beta[y, x] * data[x] for x in predictors[y]) + error
        data.loc[rng.random(n) < missing, y] = np.nan
    data.loc[rng.random(n) < missing / 3, "x2"] = np.nan
    if weights:
        data.loc[rng.integers(n), "w"] = 0.0
    ties = tuple(_random_restriction(rng, beta) for _ in range(restrictions))
    return System(data, predictors, lists, ties, equations, groups, "w" if weights else None, truth)


def _random_restriction(rng, beta):
    keys = list(beta)
    terms = [(int(rng.choice([1, 1, -1, 2])), *keys[at]) for at in rng.permutation(len(keys))[: rng.integers(1, 4)]]
    return terms, round(sum(factor * beta[y, x] for factor, y, x in terms), 6)


def _random_pattern(rng, names, pattern):
    """A Σ of that pattern, and the equations and bare cov(…) groups that describe the pattern."""
    q = len(names)
    root = rng.normal(size=(q, q + 2)) + rng.normal(size=q + 2)
    Sigma = np.round(root @ root.T / (q + 2) + 0.2 * np.eye(q), 2)
    gap = np.abs(np.subtract.outer(range(q), range(q)))
    spread = np.sqrt(np.outer(Sigma.diagonal(), Sigma.diagonal()))
    variances, covariances = [(j, j) for j in range(q)], list(combinations(range(q), 2))

    def given(entries, values=Sigma):
        return tuple(([(1, names[j], names[k])], float(values[j, k])) for j, k in entries)

    def same(entries):
        return tuple(
            ([(1, names[j], names[k]), (-1, names[a], names[b])], 0) for (j, k), (a, b) in pairwise(list(entries))
        )

    cut = max(2, q // 2)
    halves = tuple(half for half in (names[:cut], names[cut:]) if len(half) > 1)
    bands = sum((same((j, j + lag) for j in range(q - lag)) for lag in range(q)), ())
    return {
        "free": (Sigma, (), ()),
        "diagonal": (Sigma * (gap == 0), given(covariances, 0 * Sigma), ()),
        "blocks": (Sigma * np.equal.outer(np.arange(q) < cut, np.arange(q) < cut), (), halves),
        "given": (Sigma, given(variances + covariances), ()),
        "chain": (spread * ((gap == 0) + 0.4 * (gap == 1)), (), tuple(pairwise(names))),
        "symmetric": (0.8 + (gap == 0), same(variances) + same(covariances), ()),
        "toeplitz": (2 * 0.6**gap, bands, ()),
        "equal variances": (2 * Sigma / spread, same(variances), ()),
        "one variance": (Sigma, given(variances[-1:]), ()),
        "one covariance": (Sigma, given(covariances[:1]), ()),
    }[pattern]
