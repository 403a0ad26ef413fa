import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointlm

pytestmark = pytest.mark.filterwarnings("ignore::jointlm.ModelWarning")


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def test_coefficients_are_drawn_with_their_intervals(rows):
    fit = jointlm.fit("y1 ~ x + g; y2 ~ z; y3 ~ x", rows)
    assert [axes.get_title() for axes in fit.plot().axes] == ["x", "g[T.b]", "g[T.c]", "z"]
    (axes,) = fit.plot(alpha=0.2, terms="x", outcomes=["y3", "y2", "y1"]).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    drawn = {names[int(ends[0, 1])]: ends[:, 0] for ends in axes.collections[0].get_segments()}
    assert list(drawn) == ["y1", "y3"]
    assert_allclose(list(drawn.values()), fit.conf_int(0.2).xs("x", level="term"))


def test_grids_hold_the_fits_numbers(rows):
    fit = jointlm.fit("y1 ~ x; y2 ~ z; y3 ~ x; cov(y1, y2); y3[x] = 2", rows)
    r = fit.estimate("cor(y1, y2)").estimate.item()
    assert [text.get_text() for text in fit.plot("correlations").axes[0].texts] == [f"{r:.2f}", "", "0", "0"]
    texts = [text.get_text() for text in fit.plot("B").axes[0].texts]
    assert texts[3:6] == [f"{fit.params['y1', 'x']:.3g}", "0", "2\nfixed"]


def test_residuals_are_standardised_with_their_weights(rows):
    fit = jointlm.fit("y1 ~ x; y2 ~ z; weights(w)", rows.assign(y1=rows.y1.where(rows.z < 1)))
    left, right = fit.plot("residuals", outcomes="y1").axes
    z = (fit.resid.y1 * np.sqrt(rows.w / fit.sigma.y1.y1)).dropna()
    assert_allclose(left.lines[1].get_xydata().T, [fit.fittedvalues.y1.dropna(), z])
    assert_allclose(right.lines[1].get_ydata(), np.sort(z))


def test_many_rows_are_thinned_but_keep_their_outliers():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    y[123] = 50
    for axes in jointlm.fit("y ~ x", {"x": x, "y": y}).plot("residuals").axes:
        drawn = np.concatenate([line.get_ydata() for line in axes.lines])
        assert len(drawn) < 2200
        assert drawn.max() > 45


@pytest.mark.parametrize("kind", ["coefficients", "correlations", "residuals", "B"])
def test_names_stay_text(awkward, kind):
    names = [*awkward[:6], "x"]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 7)), columns=names).assign(g=["a", "b$y$|"] * 15)
    long = data.melt(["x", "g"], ignore_index=False).reset_index()
    figure, svg = jointlm.fit("value ~ g; by(variable, unit = index)", long).plot(kind), io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    written = {element.text for element in ElementTree.fromstring(svg.getvalue()).iter()}
    assert {name.replace("\n", r"\n") for name in names[:6]} <= written
    assert kind != "coefficients" or "g[T.b$y$|]" in written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "residual"}, "Did you mean 'residuals'"),
        ({"outcomes": ["y9"]}, "no outcome 'y9'"),
        ({"outcomes": 3}, "a name or a list"),
        ({"terms": "zz"}, "no term 'zz'"),
        ({"kind": "B", "terms": "x"}, "terms goes with"),
        ({"kind": "correlations", "outcomes": "y1"}, "two outcomes"),
    ],
)
def test_mistakes_are_named(rows, arguments, message):
    with pytest.raises(jointlm.SpecError, match=message):
        jointlm.fit("y1 ~ x; y2 ~ z", rows).plot(**arguments)
