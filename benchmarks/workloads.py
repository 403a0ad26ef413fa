"""The benchmarks' data: seeded Gaussian systems of a few shapes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Shape:
    rows: int
    outcomes: int
    pool: int  # numeric predictors in all
    own: int  # how many of them each outcome uses
    levels: int = 0  # of a factor `g` that every outcome uses
    missing: float = 0.0  # the share of each outcome's values that is missing


SHAPES = {
    "small": Shape(rows=200, outcomes=3, pool=5, own=3, levels=3),
    "tall": Shape(rows=1_000_000, outcomes=5, pool=40, own=15),
    "wide": Shape(rows=5_000, outcomes=50, pool=500, own=10),
    "factor": Shape(rows=300_000, outcomes=4, pool=10, own=5, levels=100),
    "missing": Shape(rows=5_000, outcomes=8, pool=10, own=4, missing=0.15),
}


def make(shape: Shape, seed: int = 0) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """A frame, and each outcome's predictors. The errors correlate at 0.5."""
    rng, n = np.random.default_rng(seed), shape.rows
    X = rng.normal(rng.uniform(0, 6, (shape.pool, 1)), rng.uniform(1, 3, (shape.pool, 1)), (shape.pool, n))
    columns = {f"x{k}": x for k, x in enumerate(X)}
    level = rng.permutation(n) % max(shape.levels, 1)
    if shape.levels:
        columns["g"] = pd.Categorical.from_codes(level, [f"L{k:05}" for k in range(shape.levels)])
    shared, predictors = rng.normal(size=n), {}
    for j in range(shape.outcomes):
        chosen = np.sort(rng.permutation(shape.pool)[: shape.own])
        y = rng.normal(size=shape.own) @ X[chosen] + rng.normal(size=level.max() + 1)[level] + rng.normal(shared)
        columns[f"y{j}"] = np.where(rng.random(n) < shape.missing, np.nan, y)
        predictors[f"y{j}"] = [f"x{k}" for k in chosen] + ["g"] * bool(shape.levels)
    return pd.DataFrame(columns), predictors


def formulas(predictors: dict[str, list[str]]) -> list[str]:
    return [f"{y} ~ 1 + {' + '.join(terms)}" for y, terms in predictors.items()]
