"""Compiled models: their matrices, their reuse, and their limits."""

import numpy as np
import pandas as pd
import pytest
from agreement import assert_same_fit

import jointlm


def noise(n, *columns):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n, len(columns))), columns=columns)


def test_x_makes_up_no_value_for_an_infinite_one_that_is_not_used():
    rows = noise(20, "a", "b", "x")
    rows.loc[0, ["a", "x"]] = np.nan, np.inf
    x = jointlm.compile("a ~ x; b ~ 1", rows).X["x"]
    assert x.isna().tolist() == [True] + [False] * 19


def test_another_method_overrules_the_options_of_the_first():
    rows = noise(20, "a", "b", "x")
    model = jointlm.compile("cbind(a, b) ~ x", rows, method="sur", divisor="n")
    assert_same_fit(model.fit(method="reml"), jointlm.fit("cbind(a, b) ~ x", rows))
    assert model.fit(method="ols").options.divisor == "n"


@pytest.mark.parametrize(("term", "cause"), [("factor(id)", "too few rows"), ("C(id, contr.sum)", "sum contrasts")])
def test_an_id_as_a_factor_is_refused(term, cause):
    with pytest.raises(jointlm.JointlmError, match=cause):
        jointlm.fit(f"a ~ x + {term}; b ~ x", noise(5_000, "a", "b", "x").assign(id=range(5_000)))


def test_ties_in_a_huge_sigma_are_refused():
    names = [f"y{j}" for j in range(300)]
    with pytest.raises(jointlm.SpecError, match="simpler pattern"):
        jointlm.fit(f"cbind({', '.join(names)}) ~ 1; same(var(*))", noise(10, *names))


@pytest.mark.parametrize(
    ("term", "same"),
    [
        ("asinh(x)", "log(x + sqrt(x^2 + 1))"),
        ("np.arcsinh(x)", "asinh(x)"),
        ("tan(atan(x))", "x"),
        ("tanh(x)", "I(1 - 2 / (exp(2 * x) + 1))"),
        ("trunc(3 * x)", "I(sign(x) * floor(abs(3 * x)))"),
        ("as.integer(3 * x)", "trunc(3 * x)"),
        ("as.integer(g)", "as.numeric(g)"),
        ("as.ordered(g)", "C(g, contr.poly)"),
        ("as.numeric(droplevels(g))", "I(as.numeric(g) - 1)"),
    ],
)
def test_functions_by_their_definitions(term, same):
    rows = noise(21, "a", "b", "x").assign(g=pd.Categorical(list("bcd") * 7, list("abcd")))
    designs = jointlm.compile(f"a ~ {term}; b ~ {same}", rows).designs
    np.testing.assert_allclose(designs["a"], designs["b"], atol=1e-12)


@pytest.mark.parametrize("term", ["scale(x)", "I(x / sd(x))", "I(x > median(x))"])
def test_what_each_level_scales_for_itself_cannot_be_tied(term):
    rows = noise(40, "a", "x").assign(f=list("AB") * 20, t=np.arange(40) // 2)
    with pytest.raises(jointlm.SpecError, match="each level's own rows"):
        jointlm.fit(f"a ~ {term}; by(f, unit = t); same(*[{term}])", rows)


def test_a_constant_is_no_term():
    with pytest.raises(jointlm.SpecError, match="FALSE is a constant"):
        jointlm.fit("y ~ x + FALSE", {"x": [1, 2, 3], "y": [1, 3, 2]})
