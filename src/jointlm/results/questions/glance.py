"""One row for the whole fit."""

import pandas as pd

from jointlm.results.derived import remembered
from jointlm.results.goodness import adjusted_r_squared, mcelroy_r_squared
from jointlm.results.result import Result


def glance(result: Result) -> pd.DataFrame:
    names, goodness, options = result.encoding.names, result.goodness, result.options

    def further() -> tuple[float, ...]:
        solution = result.with_rows("glance")
        return mcelroy_r_squared(solution), *adjusted_r_squared(solution, goodness.r_squared).tolist()

    mcelroy, *adjusted = remembered(result, "r_squared", further)
    row: dict[str, object] = {"method": options.method, "vcov": options.vcov, "nobs": result.nobs}
    row |= {"outcomes": len(names)}
    row |= {"llf": goodness.llf, "aic": result.aic, "bic": result.bic, "mcelroy_r_squared": mcelroy}
    for kind, values in (("r_squared", goodness.r_squared), ("adj_r_squared", adjusted)):
        row |= {f"{kind}_{name}": value for name, value in zip(names, values, strict=True)}
    return pd.DataFrame([row])
