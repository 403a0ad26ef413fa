"""What docs/coming-from-r.md says of errors, degrees of freedom and F, against systemfit 1.1-30 on Kmenta's data."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import jointlm

KMENTA = Path(__file__).parents[2] / "examples/kmenta.csv"
SYSTEM = "list(demand = consump ~ price + income, supply = consump ~ price + farmPrice + trend)"
pytestmark = pytest.mark.filterwarnings("ignore::jointlm.ModelWarning")


def test_the_wald_statistic_is_systemfits_and_the_f_is_hotellings():
    # linearHypothesis(fit, c("demand_price + supply_price = 0", "demand_income = 0.3"), test = "Chisq")
    fit = jointlm.fit(jointlm.translate(f'systemfit({SYSTEM}, "SUR", data = Kmenta)'), KMENTA)
    test = fit.test("demand[price] + supply[price] = 0, demand[income] = 0.3")
    assert_allclose([test.wald, test.statistic], [0.6314893, 0.6314893 * 15 / (16 * 2)], rtol=1e-7)
    assert (test.df_denom, fit.df.tolist()) == (15, [17] * 3 + [16] * 4)
