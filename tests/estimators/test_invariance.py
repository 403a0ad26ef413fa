"""What must change no result, under every method."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from agreement import assert_same_covariance, assert_same_fit, quiet_fit
from numpy.testing import assert_allclose
from systems import random_system

pytestmark = [
    pytest.mark.parametrize("seed", range(3)),
    pytest.mark.parametrize("method", ["reml", "ml", "sur", "ols", "2sls", "3sls"]),
]


def draw(method, seed, **shape):
    """Seed 0 is the plainest model; 1 adds weights and missing values; 2 has instruments by outcome and a pattern."""
    instruments = ("own" if seed == 2 else "common") if method.endswith("sls") else None
    pattern = ("chain" if method.endswith("ml") else "blocks") if seed == 2 else "free"
    settings = {"n": 80, "weights": seed == 1, "missing": 0.1 * (seed == 1), "pattern": pattern}
    return random_system(seed, instruments=instruments, **settings | shape)


def fitted(system, method):
    return quiet_fit(system.spec, system.data, method=method)


def with_terms(system, *terms):
    """The same terms added to each outcome's predictors, and to its instruments."""
    predictors, instruments = (
        {y: [*terms, *x] for y, x in lists.items()} for lists in (system.predictors, system.instruments)
    )
    return replace(system, predictors=predictors, instruments=instruments)


def test_units(method, seed):
    system = draw(method, seed)
    rescaled = replace(
        system, data=system.data.eval("y0 = 1e9 * y0 \n y1 = 1e-7 * y1 \n x0 = 1e-8 * x0 \n x1 = 1e10 * x1")
    )
    got, wanted = fitted(rescaled, method), fitted(system, method)
    assert_allclose([got.tvalues, got.df], [wanted.tvalues, wanted.df], rtol=1e-6, atol=1e-7)
    assert_allclose(got.test("*[Intercept] = 0").statistic, wanted.test("*[Intercept] = 0").statistic, rtol=1e-6)
    assert_same_covariance(got.sigma, wanted.sigma * np.outer([1e9, 1e-7, 1], [1e9, 1e-7, 1]), rtol=1e-6)


def test_units_of_weights(method, seed):
    system = draw(method, seed, weights=True, restrictions=1)
    got, wanted = fitted(replace(system, data=system.data.eval("w = 1e8 * w")), method), fitted(system, method)
    assert_allclose([got.params, got.bse], [wanted.params, wanted.bse], rtol=1e-6)


def test_order_of_rows(method, seed):
    system = draw(method, seed, restrictions=2)
    shuffled = replace(system, data=system.data.sample(frac=1, random_state=seed))
    got, wanted = fitted(shuffled, method), fitted(system, method)
    assert_same_fit(got, wanted)
    assert_allclose(got.resid.sort_index(), wanted.resid, atol=1e-6)


def test_order_of_terms(method, seed):
    system = draw(method, seed, restrictions=2)
    backwards = replace(system, predictors={y: x[::-1] for y, x in system.predictors.items()})
    assert_same_fit(fitted(backwards, method), fitted(system, method))


def test_order_of_statements(method, seed):
    system = draw(method, seed, restrictions=2)
    backwards = "; ".join(reversed(system.statements()))
    assert_same_fit(quiet_fit(backwards, system.data, method=method), fitted(system, method))


def test_redundant_restrictions(method, seed):
    system = draw(method, seed, restrictions=2)
    (first, a), (second, b) = system.restrictions
    repeated = replace(system, restrictions=(*system.restrictions, (first, a), (first + second, a + b)))
    assert_same_fit(fitted(repeated, method), fitted(system, method))


def test_rows_that_hold_nothing(method, seed):
    system = draw(method, seed, weights=True)
    extra = [system.data.head(5).assign(w=0.0, y0=1e6), system.data.head(5).assign(y0=np.nan, y1=np.nan, y2=np.nan)]
    assert_same_fit(fitted(replace(system, data=pd.concat([*extra, system.data])), method), fitted(system, method))


@pytest.mark.parametrize("coding", ["C(g, contr.sum)", "ordered(g)", 'relevel(g, "c")'])
def test_coding_of_a_factor(method, seed, coding):
    system = draw(method, seed)
    system.data["g"] = np.resize(list("abc"), len(system.data))
    got, wanted = fitted(with_terms(system, coding), method), fitted(with_terms(system, "g"), method)
    assert_allclose(got.fittedvalues, wanted.fittedvalues, atol=1e-6)
    assert_same_covariance(got.sigma, wanted.sigma, rtol=1e-6)
    ours, theirs = got.test(f"*[{coding}] = 0"), wanted.test("*[g] = 0")
    assert_allclose([ours.statistic, ours.df_denom], [theirs.statistic, theirs.df_denom], rtol=1e-6)


def test_a_restriction_is_its_substituted_model(method, seed):
    system = draw(method, seed)
    system.data[["a", "b", "c"]] = np.random.default_rng(seed + 10).normal(size=(80, 3))
    system = replace(with_terms(system, "a", "b", "c"), predictors=system.predictors)

    def spec(terms):
        return replace(system, predictors=system.predictors | {"y0": [*system.predictors["y0"], terms]}).spec

    restricted = quiet_fit(spec("a + b + c") + "; y0[a] + 2 * y0[b] = 1; y0[c] = -3", system.data, method=method)
    rows = system.data.eval("y0 = y0 - b / 2 + 3 * c \n a = a - b / 2")
    substituted = quiet_fit(spec("a"), rows, method=method)
    assert_same_fit(restricted, substituted)
    assert (restricted.params["y0", "c"], restricted.bse["y0", "c"]) == (-3, 0)
    if method.endswith("ml"):
        assert_allclose([restricted.llf, restricted.aic], [substituted.llf, substituted.aic], rtol=1e-9)
