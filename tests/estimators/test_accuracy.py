"""Ill-conditioned problems: NIST's certified regressions, and data at extreme scales."""

import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from agreement import quiet_fit
from numpy.testing import assert_allclose, assert_array_equal
from systems import random_system

import jointlm

NIST = json.loads((Path(__file__).parents[1] / "fixtures" / "nist.json").read_text("utf-8"))
EXACT = ("Wampler1", "Wampler2")  # polynomials without noise: they have no likelihood, and errors of 0
METHODS = ("reml", "ml", "sur", "ols")


def digits(values, certified):
    """The correct digits of the worst value. NIST certifies 15."""
    return -np.log10(max(1e-15, np.abs(np.divide(values, certified) - 1).max()))


@pytest.mark.parametrize("method", ["ols", "sur", "reml"])
@pytest.mark.parametrize("name", [name for name in NIST if name not in (*EXACT, "Filip")])
def test_nist_is_within_a_digit_of_lm(name, method):
    case = NIST[name]
    fit = jointlm.fit(case["spec"], pd.DataFrame(case["data"]), method=method)
    for what, certified in case["certified"].items():
        assert digits(getattr(fit, what), certified) >= digits(case["lm"][what], certified) - 1, what


@pytest.mark.parametrize("name", EXACT)
def test_nist_without_noise_is_within_a_digit_of_lm(name):
    case = NIST[name]
    fit, certified = quiet_fit(case["spec"], pd.DataFrame(case["data"]), method="ols"), case["certified"]["params"]
    assert digits(fit.params, certified) >= digits(case["lm"]["params"], certified) - 1
    assert (fit.bse <= 10 * np.array(case["lm"]["bse"])).all()


@pytest.mark.parametrize("method", ["ols", "reml"])
def test_filip_is_aliased_where_lm_aliases_it(method):
    case = NIST["Filip"]
    with pytest.warns(jointlm.ModelWarning, match=r"I\(x\^10\)"):
        fit = jointlm.fit(case["spec"], pd.DataFrame(case["data"]), method=method)
    for what, values in case["lm"].items():
        assert_allclose(getattr(fit, what), np.array(values, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("method", METHODS)
def test_timestamps_near_a_billion(method, missing):
    rows = random_system(0, n=200, missing=missing).data.assign(t=60.0 * np.arange(200))
    spec = "y0 ~ t + x0; y1 ~ t + x1; y2 ~ x3"
    near, far = (quiet_fit(spec, rows.assign(t=rows.t + start), method=method) for start in (0, 1.7e9))
    slopes = near.params.index.get_level_values("term") != "Intercept"
    for what in ("params", "bse", "df"):
        assert_allclose(getattr(far, what)[slopes], getattr(near, what)[slopes], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_an_outcome_near_a_billion_is_not_taken_for_an_exact_fit(method):
    system = random_system(0, n=200)
    rows = system.data.assign(y0=np.round(1024 * system.data.y0) / 16)  # so that adding 1.7e9 is exact
    near, far = (quiet_fit(system.spec, rows.assign(y0=rows.y0 + start), method=method) for start in (0, 1.7e9))
    assert_allclose(far.bse, near.bse, rtol=1e-6)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_errors_that_correlate_at_four_nines(method, missing):
    rng = np.random.default_rng(0)
    x, z, a, b = rng.normal(size=(4, 100))
    y1, y2 = x + a, x + z + 0.9999 * a + np.sqrt(1 - 0.9999**2) * b
    seen = rng.random(100) >= missing
    fit = quiet_fit("y1 ~ x; y2 ~ x + z", {"x": x, "z": z, "y1": y1, "y2": np.where(seen, y2, np.nan)}, method=method)

    # With nested predictors the likelihood is that of y1, times that of y2 given y1: two plain regressions.
    X = np.column_stack([np.ones(100), x, z, y1])
    first, second = np.linalg.lstsq(X[:, :2], y1, rcond=None), np.linalg.lstsq(X[seen], y2[seen], rcond=None)
    slope, reml = second[0][3], method == "reml"
    variance, rest = first[1][0] / (100 - 2 * reml), second[1][0] / (seen.sum() - 3 * reml)
    assert_allclose(fit.params, [*first[0], *(second[0][:3] + slope * np.r_[first[0], 0])], rtol=1e-7)
    assert_allclose([fit.sigma.iloc[0, 0], np.linalg.det(fit.sigma)], [variance, variance * rest], rtol=1e-6)


def exact_line(x, y, w):
    """Weighted least squares in rational numbers: the intercept, the slope and the slope's standard error."""
    x, y, w = (np.array([Fraction(value) for value in column]) for column in (x, y, w))
    dx = x - w @ x / w.sum()
    slope = (w * dx) @ y / (w @ dx**2)
    intercept = w @ (y - slope * x) / w.sum()
    variance = w @ (y - intercept - slope * x) ** 2 / (len(x) - 2) / (w @ dx**2)
    return [float(intercept), float(slope), float(variance) ** 0.5]


@pytest.mark.parametrize("method", ["reml", "sur", "ols"])
def test_weights_over_twelve_orders_of_magnitude(method):
    rng = np.random.default_rng(0)
    w, (x, a, b) = rng.permutation(np.logspace(-6, 6, 40)), rng.normal(size=(3, 40))
    rows = pd.DataFrame({"w": w, "x": x, "y1": 1 + x + a / np.sqrt(w), "y2": 2 - x + (a + b) / np.sqrt(w)})
    fit = jointlm.fit("cbind(y1, y2) ~ x; weights(w)", rows, method=method)
    for y in ("y1", "y2"):
        assert_allclose([*fit.params[y], fit.bse[y, "x"]], exact_line(x, rows[y], w), rtol=1e-9)


def test_changing_the_frame_after_the_fit_changes_no_residual():
    system = random_system(0)
    wanted = quiet_fit(system.spec, system.data).resid
    changed = replace(system, data=system.data.copy())
    fit = quiet_fit(changed.spec, changed.data)
    changed.data.loc[:, ["y0", "x0", "x1"]] = 0.0
    assert_array_equal(fit.resid, wanted)


@pytest.mark.parametrize("column", ["y0", "x0"])
def test_extreme_units_give_the_same_tests_or_an_error_that_names_the_column(column):
    rows, spec = random_system(0).data, "y0 ~ x0; y1 ~ x1; y2 ~ x0 + x1; cov(y0, y2) = 0"
    plain = quiet_fit(spec, rows)
    for scale in (1e-50, 1e50):
        fit = quiet_fit(spec, rows.assign(**{column: scale * rows[column]}))
        assert_allclose([fit.tvalues, fit.df], [plain.tvalues, plain.df], rtol=1e-7)
    for scale, size in ((1e-300, "small"), (1e-80, "small"), (1e80, "large"), (1e300, "large")):
        with pytest.raises(jointlm.DataError, match=f"{column} is too {size}"):
            quiet_fit(spec, rows.assign(**{column: scale * rows[column]}))


def test_a_variance_too_small_to_compute_with_is_refused():
    with pytest.raises(jointlm.SpecError, match="beyond 1e±60"):
        quiet_fit("y0 ~ x0; y1 ~ x1; var(y0) = 1e-300", random_system(0).data)


def test_a_column_that_is_aliased_only_within_the_tolerance_leaves_every_residual():
    x, y = np.r_[np.arange(29.0), 1e6], np.random.default_rng(0).normal(size=30)
    fit = quiet_fit("y ~ x + I(x^2) + I(x^3)", {"x": x, "y": y})
    assert fit.params.isna().tolist() == [False, False, False, True]
    assert_allclose(fit.resid, quiet_fit("y ~ x + I(x^2)", {"x": x, "y": y}).resid, atol=1e-8, equal_nan=False)
