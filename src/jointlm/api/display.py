"""How fits and models show themselves. Reports are imported on first use: a fit does not need them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jointlm.compiler.options import Options
from jointlm.compiler.problem import Problem
from jointlm.compiler.restrictions import Restricted
from jointlm.data import single_blas_thread
from jointlm.errors import SpecError, listing
from jointlm.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jointlm.report.diagnostics import Diagnostics
    from jointlm.report.document import Document
    from jointlm.report.summary import Summary


class FitDisplay:
    _result: Result

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The report, with intervals of level 1 − alpha. Print it, or render it as Markdown, HTML or LaTeX."""
        from jointlm.report.summary import summarise

        with single_blas_thread():
            return summarise(self._result, alpha)

    def diagnostics(self, outliers: int = 5) -> "Diagnostics":
        """The `.tests` of the model's assumptions, and so many `.outliers`. It prints and renders like a summary."""
        from jointlm.report.diagnostics import diagnose

        with single_blas_thread():
            return diagnose(self._result, outliers)

    def plot(
        self,
        kind: str = "coefficients",
        *,
        alpha: float = 0.05,
        outcomes: str | Sequence[str] | None = None,
        terms: str | Sequence[str] | None = None,
    ) -> "Figure":
        """A matplotlib figure of the "coefficients", the errors' "correlations", the "residuals", or the grid of "B".

        `outcomes` chooses outcomes by name. `terms` chooses the terms or columns of the plot of coefficients.
        """
        from jointlm.report.plots import plot

        with single_blas_thread():
            return plot(self._result, kind, alpha, outcomes, terms)

    def __repr__(self) -> str:
        result = self._result
        return f"<Fit of {listing(result.encoding.names)} by {result.options.method}, on {result.nobs:,} units>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return self.summary()._repr_mimebundle_()


class ModelDisplay:
    options: Options
    _problem: Problem
    _restricted: Restricted

    def explain(self) -> "Document":
        """The equations, the grid of B, the pattern of Σ, and R. Nothing is fitted."""
        from jointlm.report.explain import explain

        return explain(self._problem, self._restricted, self.options)

    def __repr__(self) -> str:
        return f"<Model of {listing(self._problem.encoding.names)}, on {self._problem.nobs:,} units>"

    def __str__(self) -> str:
        return str(self.explain())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return self.explain()._repr_mimebundle_()


def table(*fits: FitDisplay | Mapping[str, FitDisplay], names: Sequence[str] | None = None) -> "Document":
    """Fits side by side: `table(a, b)`, or with headings `table(a, b, names=["OLS", "SUR"])` or `table({"OLS": a})`."""
    from jointlm.report.side_by_side import side_by_side

    if len(fits) == 1 and isinstance(named := fits[0], Mapping):
        fits, names = tuple(named.values()), list(named) if names is None else names
    results = [fit._result for fit in fits if isinstance(fit, FitDisplay)]
    if not fits or len(results) < len(fits):
        raise SpecError("table takes one or more fits, as in table(a, b), or a dict of them by name.")
    names = [f"({number})" for number in range(1, len(fits) + 1)] if names is None else names
    if not isinstance(names, list | tuple) or len(names) != len(fits):
        raise SpecError(f"names must be a list with a name for each of the {len(fits)} fits.")
    return side_by_side(results, list(map(str, names)))
