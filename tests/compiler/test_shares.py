"""Outcomes that add up, in long data and with unlike formulas, and the guard for those that are not declared."""

import numpy as np
import pandas as pd
import pytest
from agreement import quiet_fit
from numpy.testing import assert_allclose

import jointlm

TOTAL = "s0 + s1 + s2 = 1"


def budgets(goods=3, n=200):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "z", "e", "f"])
    spent = np.exp(0.3 * rng.normal(size=(n, goods)) + 0.05 * np.outer(rows.x, range(goods)))
    rows[[f"s{k}" for k in range(goods)]] = spent / spent.sum(axis=1, keepdims=True)
    return rows.assign(id=range(n), g=np.resize(list("abcdefghijklm"), n))


def long(rows):
    return rows.melt(["id", "x", "g"], ["s0", "s1", "s2"], "good", "s")


@pytest.mark.parametrize("right", ["x", "0 + g + x", "poly(x, 2) + C(g, contr.sum)"])
@pytest.mark.parametrize("method", ["reml", "ols"])
def test_long_shares_are_the_wide_ones(right, method):
    rows = budgets()
    rows.loc[:4, "x"] = np.nan
    got = quiet_fit(f"s ~ {right}; by(good, unit = id); {TOTAL}", long(rows), method=method)
    wanted = quiet_fit(f"cbind(s0, s1, s2) ~ {right}; {TOTAL}", rows, method=method)
    assert_allclose([got.params, got.bse], [wanted.params, wanted.bse], rtol=1e-7)


def test_a_predictor_that_differs_between_long_shares_is_refused():
    rows = long(budgets()).assign(price=np.arange(600) % 7)
    with pytest.raises(jointlm.SpecError, match="price differs"):
        jointlm.fit(f"s ~ x + price; by(good, unit = id); {TOTAL}", rows)


@pytest.mark.parametrize("spec", ["s0 ~ I(x - z); s1 ~ I(z - x); s2 ~ 1", "s0 ~ poly(x, 1); cbind(s1, s2) ~ x"])
def test_shares_that_spell_one_column_in_two_ways_are_refused(spec):
    with pytest.raises(jointlm.SpecError, match="Write the same terms"):
        jointlm.fit(f"{spec}; {TOTAL}", budgets())


def test_shares_may_leave_a_term_out():
    fit = quiet_fit(f"cbind(s0, s1) ~ x + z; s2 ~ x; {TOTAL}", budgets())
    assert fit.params["s0", "z"] == -fit.params["s1", "z"] != 0


def test_many_coarse_shares_are_found():
    with pytest.raises(jointlm.FitError, match="s7 = 1"):
        jointlm.fit("cbind(s0, s1, s2, s3, s4, s5, s6, s7) ~ x", budgets(8).round(2))


def test_shares_are_found_beside_outcomes_that_are_closer_still():
    rows = budgets().round(2).eval("twin = e + f / 1000")
    with pytest.raises(jointlm.FitError, match=r"s0 \+ s1 \+ s2 = 1"):
        jointlm.fit("cbind(e, twin, s0, s1, s2) ~ x", rows)


def test_opposite_trends_far_from_zero_are_not_shares():
    rows = budgets().eval("up = 1e5 + 30 * x + e \n down = 1e5 - 30 * x + f")
    assert_allclose(jointlm.fit("cbind(up, down) ~ x", rows).params[:, "x"], [30, -30], atol=0.3)
