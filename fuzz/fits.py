"""Fit random specs on small data, and ask them random questions: `python fuzz/fits.py COUNT [SEED]`.

The text parses, so this reaches what lies behind the parser. Each step must give a result or a JointlmError.
"""

import random
import sys
import traceback
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

import jointlm

_rng = np.random.default_rng(0)
ROWS = pd.DataFrame(_rng.normal(size=(36, 5)), columns=["a", "b", "c", "x", "z"]).assign(
    g=_rng.choice(list("pqr"), 36),
    k=1.0,
    m=lambda rows: rows.z.where(rows.a > -1),
    t=np.arange(36) // 3,
    f=[*"ABC"] * 12,
)
TERMS = [
    "x",
    "z",
    "g",
    "x:g",
    "k",
    "m",
    "0",
    "log(x)",
    "poly(x, 2)",
    "lag(x)",
    "factor(t)",
    "offset(z)",
    "I(2 * x)",
    "a",
]
EXTRAS = ["cov(a, b)", "cov(*) = 0", "same(var(*))", "weights(t)", "subset(x > 0)", "cluster(t)", "instruments(z + g)"]
ATOMS = ["a[x]", "b[x]", "*[x]", "*[g]", "a[g]", "*[Intercept]", "var(a)", "var(*)", "cov(*)", "cov(a, b)", "cor(*)"]
CONSTANTS = ["0", "1", "2", "0.5", "1e300", "1e-300", "mean(x)", "mean(m)", "d"]


def expression(draw, depth=2):
    if not depth or draw.random() < 0.45:
        return draw.choice(ATOMS if draw.random() < 0.65 else CONSTANTS)
    if draw.random() < 0.3:
        return f"{draw.choice(['sum', 'mean', 'log', 'exp', 'sqrt', 'abs', '-'])}({expression(draw, depth - 1)})"
    return f"({expression(draw, depth - 1)} {draw.choice('++--**/^')} {expression(draw, depth - 1)})"


def equation(draw):
    return f"same({expression(draw)})" if draw.random() < 0.2 else f"{expression(draw)} = {expression(draw)}"


def spec(draw):
    outcomes = ["a", "b", "m"][: draw.choice([1, 2, 2, 2, 3])]
    lines = [f"{y} ~ x + {' + '.join(draw.sample(TERMS, draw.randint(1, 3)))}" for y in outcomes]
    lines += draw.sample(EXTRAS, draw.choice([0, 0, 1, 2]))
    if draw.random() < 0.1:
        return f"{lines[0]}; by(f, unit = t); d := 1"
    return "; ".join([*lines, *(equation(draw) for _ in range(draw.choice([0, 0, 1]))), "d := a[x] / 2"])


def attempt(seed):
    draw = random.Random(seed)
    method = draw.choice([None, None, "ml", "sur", "ols"])
    vcov = draw.choice([None, None, None, "cr1", "cr2", "hac"])
    try:
        fit = jointlm.fit(spec(draw), ROWS, method=method, vcov=vcov)
    except jointlm.JointlmError:
        return
    str(fit.summary())  # whatever fits can be summarised
    questions = [lambda: fit.test(equation(draw)), lambda: fit.estimate(expression(draw))] * 4
    questions += [fit.anova, fit.diagnostics, fit.glance, fit.augment, lambda: fit.means("g")]
    for ask in [*questions, lambda: fit.predict(ROWS.head(5), interval="prediction")]:
        with suppress(jointlm.JointlmError):
            ask()


def faults(count, first=0):
    """The seed and traceback of each other exception, NumPy's warnings among them."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", jointlm.ModelWarning)
        for seed in range(first, first + count):
            try:
                attempt(seed)
            except Exception:
                yield seed, traceback.format_exc(-1)


if __name__ == "__main__":
    found = [print(*fault) for fault in faults(*map(int, sys.argv[1:]))]
    sys.exit(f"{len(found)} faults" if found else 0)
