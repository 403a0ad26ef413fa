"""Several fits in one table, as a paper shows them."""

from collections.abc import Iterator, Sequence

import numpy as np

from jointlm.report import numbers
from jointlm.report.blocks import Block, Paragraph, Row, grouped
from jointlm.report.document import Document
from jointlm.report.estimates import Shown, codings
from jointlm.results.result import Result

_Figures = dict[tuple[str, str], tuple[float, float]]  # by outcome and term: the estimate and its error


def side_by_side(results: Sequence[Result], names: Sequence[str]) -> Document:
    shown = [Shown.of(result.inference.parameters) for result in results]
    terms: dict[str, dict[str, None]] = {}
    for result, own in zip(results, shown, strict=True):
        parameters = result.inference.parameters
        for i in own.numbers:
            terms.setdefault(parameters.encoding.names[parameters.owner[i]], {})[parameters.columns[i]] = None
    columns = [_figures(result, terms) for result in results]
    groups = [(outcome, list(_rows(outcome, list(own), columns))) for outcome, own in terms.items()]
    table = grouped(("", *names), "lr", [*groups, ("The fit", list(_whole(results)))])
    return Document("", (table, *_notes(results, names, any(own.skipped for own in shown))))


def _figures(result: Result, terms: dict[str, dict[str, None]]) -> _Figures:
    """Whatever any fit shows, each shows if it has it: a blank always means a term left out."""
    inference, parameters, found = result.inference, result.inference.parameters, {}
    estimates = inference.coefficients.estimates
    for i, (j, term) in enumerate(zip(parameters.owner, parameters.columns, strict=True)):
        if term in terms.get(outcome := parameters.encoding.names[j], ()):
            found[outcome, term] = estimates[i], inference.standard_errors[i]
    return found


def _rows(outcome: str, terms: list[str], columns: list[_Figures]) -> Iterator[Row]:
    for term in terms:
        figures = [column.get((outcome, term)) for column in columns]
        places = numbers.shared_places(pair[1] if pair else 0 for pair in figures)
        values, errors = zip(*map(_cells, figures, places), strict=True)
        yield from ((term, *values), ("", *errors))


def _cells(figures: tuple[float, float] | None, places: int | None) -> tuple[str, str]:
    """An estimate, and what stands below it."""
    if figures is None or np.isnan(figures[0]):
        return "" if figures is None else "aliased", ""
    value, error = (numbers.rounded(x, places) for x in figures)
    return value, f"({error})" if figures[1] else "fixed"


def _whole(results: Sequence[Result]) -> Iterator[Row]:
    yield "Estimator", *("iterated " * _iterated(result) + result.options.method.upper() for result in results)
    yield "Errors", *(result.options.vcov for result in results)
    yield "Units", *(f"{result.nobs:,}" for result in results)
    for name in dict.fromkeys(name for result in results for name in result.encoding.names):
        shares = (dict(zip(r.encoding.names, r.goodness.r_squared, strict=True)).get(name) for r in results)
        yield f"R² of {name}", *("" if share is None else numbers.rounded(share, 3) for share in shares)
    # Restricted likelihoods cannot be compared across mean models, nor with the others: they get their own row.
    for label, restricted in (("Log-likelihood", False), ("Restricted log-likelihood", True)):
        llf = [r.goodness.llf if (r.options.method == "reml") == restricted else np.nan for r in results]
        if np.isfinite(llf).any():
            yield label, *(numbers.rounded(x, 2) if np.isfinite(x) else "" for x in llf)


def _iterated(result: Result) -> bool:
    return result.options.iterate and result.options.method in ("sur", "3sls")


def _notes(results: Sequence[Result], names: Sequence[str], abridged: bool) -> Iterator[Block]:
    notes = ["Standard errors are in parentheses.", *["Of a long term, only the first columns are shown."] * abridged]
    levels = [" ".join(codings(result.inference.parameters)) for result in results]
    if len(set(levels) - {""}) == 1:
        notes.append(max(levels))
    else:
        notes += [f"{name}: {sentence}" for name, sentence in zip(names, levels, strict=True) if sentence]
    yield Paragraph(" ".join(notes), "note")
    for name, result in zip(names, results, strict=True):
        yield from (Paragraph(f"{name}: {warning}", "warning") for warning in result.warnings)
