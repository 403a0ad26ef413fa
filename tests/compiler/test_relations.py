"""Outcomes that explain each other, and coefficients that are related across outcomes: the less obvious cases."""

import numpy as np
import pandas as pd
import pytest
from agreement import quiet_fit
from numpy.testing import assert_allclose

import jointlm


def trial(n=120):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, 6)), columns=["a", "b", "c", "x", "z", "w"])
    return rows.assign(**{name: rng.choice(list("ABC"), n) for name in ("f", "g", "h")})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("a ~ x; b ~ a + x; c ~ x; cov(a, b) = 0", r"cov\(c, b\) links"),
        ("a ~ b + x | x + z; b ~ a + z; cov(*) = 0", "cycle through a and b"),
        ("a ~ b | z; b ~ z; c ~ a; cov(b, c)", "depends on b"),
        ("a ~ x; b ~ offset(a); c ~ b; cov(a, c)", "depends on a"),
        ("a ~ x + diff(a)", "cycle through a"),
        ("a ~ I(b - a); b ~ I(a - b)", "cycle"),
    ],
)
def test_endogeneity_is_an_error(spec, cause):
    with pytest.raises(jointlm.SpecError, match=cause):
        jointlm.fit(spec, trial())


@pytest.mark.parametrize("pattern", ["cov(a, c)", "cov(b, c)"])
def test_a_recursive_system_in_separate_blocks_has_the_errors_of_those_blocks(pattern):
    got = quiet_fit(f"a ~ x; b ~ a + x; c ~ z; {pattern}", trial())
    wanted = quiet_fit("b ~ a + x" + "; c ~ z" * ("b" in pattern), trial())
    assert_allclose([got.params["b"], got.bse["b"]], [wanted.params["b"], wanted.bse["b"]], rtol=1e-6)


def test_an_outcome_can_be_an_offset():
    got, wanted = quiet_fit("a ~ x; b ~ z + offset(a)", trial()), quiet_fit("a ~ x; b: I(b - a) ~ z", trial())
    assert_allclose([got.params, got.bse], [wanted.params, wanted.bse], rtol=1e-9)


@pytest.mark.parametrize(("right", "term"), [("g", "Intercept"), ("x * g", "x"), ("f * C(g, contr.sum)", "f")])
def test_what_holds_at_a_baseline_is_related_only_where_that_is_the_same(right, term):
    rows, spec = trial(), f"cbind(a, b) ~ z + {right}"
    fit = quiet_fit(spec, rows.assign(b=rows.b.where(rows.g != "A")))
    with pytest.raises(jointlm.SpecError, match="baseline of"):
        fit.test(f"same(*[{term}])")
    assert fit.test("same(*[z])").df_num == 1


def test_a_dropped_level_leaves_the_intercept_alone_unless_it_is_the_baseline():
    rows = trial()
    wanted = rows.a[rows.g == "A"].mean() - rows.b[rows.g == "A"].mean()
    fit = quiet_fit("cbind(a, b) ~ g", rows.assign(b=rows.b.where(rows.g != "C")))
    assert_allclose(fit.estimate("a[Intercept] - b[Intercept]").estimate, wanted)
    fit = quiet_fit("cbind(a, b) ~ g", rows.assign(b=rows.b.where(rows.g != "A")))
    wanted = rows.a[rows.g == "B"].mean() - rows.b[rows.g == "B"].mean()
    assert_allclose(fit.estimate("a[Intercept] + a[gB] - b[Intercept]").estimate, wanted)


def test_interactions_whose_columns_do_not_line_up_are_not_matched():
    fit = quiet_fit("a ~ f * g + g * h + x:g; b ~ h * g + g:z", trial())
    with pytest.raises(jointlm.SpecError, match="line up"):
        fit.test("a[g:f] = b[g:h]")
    assert fit.test("a[g:h] = b[h:g]").df_num == 4
    assert fit.test("a[x:g] = b[g:z]").df_num == 3
