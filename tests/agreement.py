"""Comparisons of fits, each on the scale of what is compared, and a fit that keeps its warnings to itself."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import jointlm


def quiet_fit(spec, data, **options):
    """For tests of numbers, on models whose guards may well fire."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jointlm.ModelWarning)
        return jointlm.fit(spec, data, **options)


def assert_same_covariance(got, wanted, rtol):
    """Entry (j, k) is judged against the spreads of j and k, so that a covariance near 0 is not held to more."""
    spread = np.sqrt(np.abs(np.diag(wanted)))
    spread = np.maximum(spread, 1e-3 * spread.max() * (spread < 1e-7 * spread.max()))  # a fixed coefficient has none
    scale = np.outer(spread, spread)
    assert_allclose(np.asarray(got) / scale, np.asarray(wanted) / scale, rtol=0, atol=rtol)


def assert_same_estimates(got, wanted, bse, rtol):
    """An estimate near 0 is judged against its standard error."""
    scale = np.abs(np.asarray(wanted)) + np.asarray(bse) + 1e-4
    assert_allclose(np.asarray(got) / scale, np.asarray(wanted) / scale, rtol=0, atol=rtol)


def assert_same_fit(got, wanted, rtol=1e-6):
    """Two fits of jointlm, matched by label; `got` may have further coefficients and outcomes."""
    at, outcomes = wanted.params.index, wanted.sigma.index
    assert_same_estimates(got.params[at], wanted.params, wanted.bse, rtol)
    assert_same_covariance(got.cov_params().loc[at, at], wanted.cov_params(), rtol)
    assert_same_covariance(got.sigma.loc[outcomes, outcomes], wanted.sigma, rtol)
    varies = at[wanted.bse > 0]
    assert_allclose(got.df[varies], wanted.df[varies], rtol=10 * rtol)
    assert got.nobs == wanted.nobs
