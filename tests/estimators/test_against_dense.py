"""Each estimator equals the naive dense one on seeded random models."""

import dense
import numpy as np
import pytest
from agreement import assert_same_covariance, assert_same_estimates, quiet_fit
from numpy.testing import assert_allclose
from scipy.special import chdtrc, fdtrc
from systems import MOMENT_PATTERNS, PATTERNS, equation_text, random_system

pytestmark = pytest.mark.usefixtures("one_blas_thread")
DIVISORS = ("geomean", "n", "max", "theil")


def draw(*key, **fixed):
    """The same model for the same key, whose last item also cycles through restrictions and weights."""
    rng = np.random.default_rng(list(repr(key).encode()))
    shape = {"q": int(rng.integers(2, 5)), "n": int(rng.integers(32, 44))}
    return random_system(rng, **shape | {"restrictions": key[-1] % 3, "weights": key[-1] % 2} | fixed)


def hypotheses(answer):
    """Within one outcome, across two, and on the intercepts of all; none that the restrictions partly settle."""
    first, last = answer.labels[0][0], answer.labels[-1][0]
    for labels, combined in [
        ([label for label in answer.labels if label[0] == first], False),
        ([(first, "Intercept"), (last, "Intercept")], True),
        ([label for label in answer.labels if label[1] == "Intercept"], False),
    ]:
        at = [answer.labels.index(label) for label in labels]
        if np.linalg.eigvalsh(answer.cov[np.ix_(at, at)]).min() > 1e-9:
            terms = [(1, *label) for label in labels]
            yield [(terms, 0.5)] if combined else [([term], 0.5) for term in terms]


def assert_matches_dense(system, method, **options):
    wanted, got = dense.fit(system, method, **options), quiet_fit(system.spec, system.data, method=method, **options)
    rtol = 1e-6 if method in ("reml", "ml") or options.get("iterate") else 1e-9
    assert (list(got.params.index), got.nobs) == (wanted.labels, wanted.nobs)
    assert_same_estimates(got.params, wanted.params, wanted.bse, rtol)
    assert_same_covariance(got.sigma, wanted.sigma, rtol)
    assert_same_covariance(got.cov_params(), wanted.cov, rtol)
    assert_allclose(got.bse, wanted.bse, rtol=rtol)
    assert_allclose(got.df[wanted.bse > 0], wanted.df[wanted.bse > 0], rtol=rtol)
    if wanted.llf is not None:
        assert_allclose(got.llf, wanted.llf, rtol=1e-9)
    for equations in hypotheses(wanted):
        test, m = got.test(", ".join(map(equation_text, equations))), len(equations)
        wald, F, nu = wanted.test(equations)
        assert_allclose([test.wald, test.statistic, test.df_num, test.df_denom], [wald, F, m, nu], 10 * rtol, rtol)
        assert_allclose(test.pvalue, fdtrc(m, nu, F) if np.isfinite(nu) else chdtrc(m, wald), 1e3 * rtol, 1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_likelihood(method, pattern, missing, seed):
    assert_matches_dense(draw(method, pattern, missing, seed, pattern=pattern, missing=missing), method)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("divisor", DIVISORS)
@pytest.mark.parametrize("pattern", MOMENT_PATTERNS)
@pytest.mark.parametrize("method", ["ols", "sur"])
def test_moments(method, pattern, divisor, seed):
    assert_matches_dense(draw(method, pattern, divisor, seed, pattern=pattern), method, divisor=divisor)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("instruments", ["common", "own"])
@pytest.mark.parametrize("method", ["2sls", "3sls"])
@pytest.mark.parametrize("pattern", MOMENT_PATTERNS)
def test_instruments(pattern, method, instruments, seed):
    system = draw(pattern, method, instruments, seed, pattern=pattern, instruments=instruments)
    assert_matches_dense(system, method, divisor=DIVISORS[seed])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("method", "instruments"), [("sur", None), ("3sls", "common"), ("3sls", "own")])
def test_iteration(method, instruments, seed):
    system = draw(method, instruments, seed, instruments=instruments)
    assert_matches_dense(system, method, iterate=True, divisor=DIVISORS[seed])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("method", "instruments"), [("ols", None), ("sur", None), ("2sls", "own"), ("3sls", "own")])
def test_moments_on_incomplete_rows(method, instruments, seed):
    system = draw(method, seed, n=70, missing=0.08, instruments=instruments)
    assert_matches_dense(system, method, divisor=DIVISORS[seed // 2])


@pytest.mark.parametrize("method", ["reml", "ml", "ols"])
def test_dropping_incomplete_rows(method):
    assert_matches_dense(draw(method, 1, n=60, missing=0.1), method, missing="drop")


def test_a_spike_on_a_handful_of_complete_rows_is_no_rival_to_the_maximum():
    system = random_system(5, q=3, n=25, missing=0.3)  # some climbs end on the spike, and higher
    assert_matches_dense(system, "reml")
    assert "Only 5 rows have all of y0, y1 and y2" in " ".join(
        str(quiet_fit(system.spec, system.data).summary()).split()
    )
