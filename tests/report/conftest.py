import matplotlib
import numpy as np
import pandas as pd
import pytest

matplotlib.use("Agg")


@pytest.fixture
def rows():
    """Three outcomes whose errors covary strongly. `y1` depends on `x`, `y2` on `z`, and `y3` on nothing."""
    rng = np.random.default_rng(1)
    x, z, shared, *own = rng.normal(size=(6, 200))
    outcomes = {"y1": x + shared + own[0] / 2, "y2": z + shared + own[1] / 2, "y3": shared + own[2]}
    return pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), 200), "w": rng.uniform(1, 9, 200), **outcomes})


@pytest.fixture
def awkward():
    """Names that mean something in HTML, Markdown, LaTeX, a spreadsheet or matplotlib."""
    return ["<b>&_%$|", "=1+1", "_a\nb", r"\input{x}", "$x^2$", r"\$a$", "*[a](b)*", "~~a~~ #@{", "é--β"]
