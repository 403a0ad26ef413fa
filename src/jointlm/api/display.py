"""How a fit and a model show themselves. Reports are imported on first use: a fit does not need them."""

from typing import TYPE_CHECKING

from jointlm.data import single_blas_thread
from jointlm.results.result import Result

if TYPE_CHECKING:
    from jointlm.report.summary import Summary


class FitDisplay:
    _result: Result

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The report, with intervals of level 1 − alpha. Print it, or render it as Markdown, HTML or LaTeX."""
        from jointlm.report.summary import summarise

        with single_blas_thread():
            return summarise(self._result, alpha)


class ModelDisplay:
    pass
