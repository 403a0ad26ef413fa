"""A finished fit: its inference, its checks, and the facts that its report states."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from jointlm.compiler.encoding import Encoding
from jointlm.compiler.options import Options
from jointlm.compiler.problem import Problem, RowCount
from jointlm.compiler.raw import RawColumns
from jointlm.compiler.restrictions import Restricted
from jointlm.core.absorbed import recover
from jointlm.core.coefficients import Coefficients
from jointlm.core.linalg import Array
from jointlm.core.moments import SINGULAR
from jointlm.errors import DataError, SpecError, listing
from jointlm.results.checks import Checks, run_checks
from jointlm.results.goodness import Goodness, goodness
from jointlm.results.inference import Inference
from jointlm.results.references import KenwardRogerF, Reference, Student
from jointlm.results.solution import Solution, solve


@dataclass(frozen=True)
class Result:
    options: Options
    inference: Inference
    raw: RawColumns
    goodness: Goodness
    checks: Checks
    nobs: int
    rows: tuple[RowCount, ...]  # for each outcome
    left_out: dict[str, int]  # rows that `subset` and the like took from every outcome, by cause
    iterations: int
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    solution: Solution | None  # with it go the rows; a saved fit has neither
    memo: dict[str, object] = field(default_factory=dict)  # what was derived from it, which a saved fit keeps

    @property
    def encoding(self) -> Encoding:
        return self.inference.parameters.encoding

    def with_rows(self, purpose: str) -> Solution:
        if self.solution is None:
            raise DataError(f"{purpose} needs the rows, which a saved fit does not hold. Fit the model again.")
        return self.solution

    @property
    def penalised(self) -> int:
        """The parameters that AIC and BIC count. The restricted likelihood has only those of Σ."""
        return self.goodness.free_covariances + (self.options.method != "reml") * self.goodness.free_coefficients

    @property
    def aic(self) -> float:
        return -2 * self.goodness.llf + 2 * self.penalised

    @property
    def bic(self) -> float:
        return -2 * self.goodness.llf + float(np.log(self.nobs)) * self.penalised


def fit_problem(problem: Problem, restricted: Restricted, options: Options) -> Result:
    solution = solve(problem, restricted, options)
    inference, checks = infer(solution), run_checks(solution)
    warnings = (
        *problem.study.warnings,
        *_warnings(solution, inference),
        *checks.warnings(bool(problem.observed.all())),
    )
    return Result(
        options=options,
        inference=inference,
        raw=problem.study.raw,
        goodness=goodness(solution),
        checks=checks,
        nobs=problem.nobs,
        rows=tuple(problem.row_counts()),
        left_out=dict(problem.tally.left_out),
        iterations=solution.estimate.iterations,
        warnings=warnings,
        notes=problem.study.notes,
        solution=solution,
    )


def infer(solution: Solution) -> Inference:
    problem, restricted, estimate, options = solution.problem, solution.restricted, solution.estimate, solution.options
    if options.vcov != "model":
        raise SpecError(f'vcov="{options.vcov}" is not available.')
    coefficients = _coefficients(solution)
    reference: Reference = KenwardRogerF(coefficients) if coefficients.kenward_roger else Student()
    kept = np.array(problem.encoding.kept)
    indefinite = [] if options.weighted_by_sigma else [b for b, value in solution.weakest if value < -SINGULAR]
    inference = Inference(
        parameters=problem.parameters,
        restricted=restricted,
        coefficients=coefficients,
        reference=reference,
        nu=_residual_df(solution),
        Sigma=restricted.embed @ estimate.Sigma @ restricted.embed.T,
        sigma_errors=estimate.sigma_errors,
        mean=problem.mean,
        env=problem.study.env,
        indefinite=tuple(kept[block] for block in indefinite),
    )
    if indefinite:  # a coefficient that is tied across such a block has no error itself
        inference.refuse_indefinite(_linked(solution) @ np.abs(restricted.embed.T) > 0)
    return inference


def _coefficients(solution: Solution) -> Coefficients:
    stacked, estimate = solution.stacked, solution.estimate
    if stacked.absorbed:
        return recover(estimate, stacked.absorbed, stacked.order, solution.options.weighted_by_sigma)
    found = Coefficients.of(estimate)
    if not solution.problem.encoding.shares:
        return found
    at = np.argsort(stacked.order)
    return replace(found, beta=found.beta[at], aliased=found.aliased[at], null=found.null[at], lift=found.lift[at])


def _linked(solution: Solution) -> Array:
    linked = solution.estimate.system.linked
    return (linked[:, None] == linked).astype(float)


def _residual_df(solution: Solution) -> Array:
    estimated = solution.restricted.structure.live.diagonal() & (solution.options.method != "ml")
    own = np.where(estimated, solution.estimate.system.residual_df, np.inf)
    return np.where(np.abs(solution.restricted.embed) @ _linked(solution) > 0, own, np.inf).min(axis=1)  # type: ignore[no-any-return]


def _warnings(solution: Solution, inference: Inference) -> Iterator[str]:
    options, parameters = solution.options, inference.parameters
    if inference.coefficients.aliased.any():
        names = listing(map(parameters.name, np.flatnonzero(inference.coefficients.aliased)))
        yield f"{names} is aliased: earlier columns already span it, so it has no estimate and shows as NaN."
    if solution.endogeneity:
        yield f'method="{options.method}" is biased here: {solution.endogeneity}'
    if not options.instrumented and any(response.instruments for response in parameters.encoding.responses):
        yield f'method="{options.method}" leaves the instruments aside, so it is biased if a predictor is endogenous.'
    if (exact := solution.estimate.system.exact & solution.restricted.structure.live.diagonal()).any():
        yield f"{listing(np.array(solution.names)[exact])} is fitted exactly, so its standard errors mean nothing."
