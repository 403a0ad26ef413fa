"""What a spec means on its data, before any fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointlm.compiler.options import Options
from jointlm.compiler.parameters import Parameters
from jointlm.compiler.problem import Problem
from jointlm.compiler.restrictions import Restricted
from jointlm.core.linalg import Index
from jointlm.language import statement_text
from jointlm.report import numbers, ties
from jointlm.report.blocks import Block, Facts, Heading, Paragraph, code, table
from jointlm.report.document import Document
from jointlm.report.estimates import Shown, codings
from jointlm.report.summary import ESTIMATORS, causes, left_out
from jointlm.report.ties import Status
from jointlm.results.matrices import Grid

MOST_OUTCOMES, MOST_ROWS = 24, 60  # of a grid
MOST_FREE = 14  # columns of an R that is shown whole


def explain(problem: Problem, restricted: Restricted, options: Options) -> Document:
    parameters = problem.parameters
    facts = (("Estimator", ESTIMATORS[options.method]), ("Units", f"{problem.nobs:,}"))
    blocks = (
        code(map(statement_text, problem.encoding.spec.statements), most=40),
        Facts(facts),
        *(Paragraph(warning, "warning") for warning in problem.study.warnings),
        *_equations(problem),
        *_coefficients(parameters, restricted),
        *_covariances(parameters, restricted),
        *_restriction(parameters, restricted),
    )
    return Document("The model, not yet fitted", blocks)


@dataclass(frozen=True)
class Corner:
    """The part of B that a report has room for."""

    rows: list[str]
    outcomes: tuple[str, ...]
    numbers: Index  # (rows, outcomes): the coefficient in each cell, or -1 where the formula leaves the column out
    note: str  # what is not shown

    @classmethod
    def of(cls, parameters: Parameters, outcomes: Index, most_rows: int = MOST_ROWS) -> "Corner":
        grid, names, shown = Grid(parameters), parameters.encoding.names, Shown.of(parameters).numbers
        rows = np.unique(grid.rows[shown[np.isin(parameters.owner[shown], outcomes)]])[:most_rows]
        cells = np.full((len(grid.columns), len(names)), -1)
        cells[grid.rows, parameters.owner] = np.arange(parameters.count)
        part = cells[np.ix_(rows, outcomes)]
        note = "This is {:,} × {:,} of {:,} × {:,}.".format(*part.shape, *cells.shape) * (part.size < cells.size)
        return cls([grid.columns[i] for i in rows], tuple(names[j] for j in outcomes), part, note)


def _equations(problem: Problem) -> Iterator[Block]:
    encoding, rows = problem.encoding, []
    for response, design, count in zip(
        encoding.responses, problem.parameters.designs, problem.row_counts(), strict=True
    ):
        terms = [term.label + f" ({term.width:,})" * (term.width != 1) for term in design.terms]
        terms += [f"offset({encoding.variables[v].name})" for v in response.offsets]
        right = " + ".join(terms if len(terms) <= 30 else [*terms[:20], f"{len(terms) - 20:,} more"]) or "0"
        rows.append((response.name, right, f"{design.width:,}", f"{count.used:,}", causes(count.causes)))
    yield Heading("Equations")
    yield table(("Outcome", "Terms", "Columns", "Rows", "Rows lost to"), "llrrl", rows)
    if notes := [*codings(problem.parameters), *left_out(problem.tally.left_out), *problem.study.notes]:
        yield Paragraph(" ".join(notes), "note")


def _coefficients(parameters: Parameters, restricted: Restricted) -> Iterator[Block]:
    corner = Corner.of(parameters, np.arange(len(parameters.designs))[:MOST_OUTCOMES])
    status, group = ties.statuses(parameters, restricted), ties.groups(parameters, restricted)

    def cell(i: int) -> str:
        if i < 0 or status[i] == Status.FREE or restricted.beta is None:
            return "0" if i < 0 else "free"
        return f"tied {group[i]}" if status[i] == Status.TIED else f"fixed {numbers.exact(restricted.beta.origin[i])}"

    yield Heading("B, in E[Y] = X B")
    yield table(
        ("", *corner.outcomes),
        "l",
        ((name, *map(cell, row)) for name, row in zip(corner.rows, corner.numbers, strict=True)),
    )
    notes = [
        "A 0 is a column that the outcome's formula leaves out; it says nothing about Σ."
        * bool((corner.numbers < 0).any()),
        "Restrictions link the tied cells that share a number." * bool(group.any()),
        corner.note,
    ]
    if any(notes):
        yield Paragraph(" ".join(filter(None, notes)), "note")


def _covariances(parameters: Parameters, restricted: Restricted) -> Iterator[Block]:
    names, status = parameters.encoding.names, ties.sigma_statuses(restricted)
    given = restricted.embed @ restricted.structure.origin @ restricted.embed.T

    def cell(j: int, k: int) -> str:
        if status[j, k] != Status.FIXED:
            return str(Status(status[j, k]))
        return f"fixed {numbers.exact(given[j, k])}" if given[j, k] else "0"

    yield from (Heading("Σ, the covariance of a unit's errors"), Paragraph(ties.sigma_pattern(parameters, restricted)))
    if len(names) <= MOST_OUTCOMES // 2 or (status != Status.FREE).any():
        few = names[:MOST_OUTCOMES]
        yield table(("", *few), "l", ((name, *(cell(j, k) for k in range(j + 1))) for j, name in enumerate(few)))
        if len(few) < len(names):
            yield Paragraph(f"These are {len(few)} of {len(names)} outcomes; model.S has the whole pattern.", "note")
    if restricted.unwritten:
        yield Paragraph(f"A bare cov(…) leaves {numbers.count(len(restricted.unwritten), 'pair')} at 0.", "note")


def _restriction(parameters: Parameters, restricted: Restricted) -> Iterator[Block]:
    grid, free = Grid(parameters), ties.free_coefficients(parameters, restricted)
    cells = len(grid.columns) * len(parameters.designs)
    yield Heading("R and b0, in vec(B) = R γ + b0")
    size = f"R is {cells:,} × {free:,}, and γ holds the earliest free coefficients."
    if free <= MOST_FREE and 0 < cells <= MOST_ROWS:
        R, b0 = grid.restriction(restricted)
        names, gamma = [f"{outcome}[{term}]" for outcome, term in R.index], [f"γ{r + 1}" for r in range(free)]
        rows = ((name, *map(numbers.exact, row)) for name, row in zip(names, np.column_stack([R, b0]), strict=True))
        yield from (Paragraph(size), table(("", *gamma, "b0"), "lr", rows))
    elif restricted.beta is None:
        yield Paragraph(f"{size} It puts each in its cell of B, and b0 is 0. model.R has it whole.")
    else:
        yield Paragraph(f"{size} It puts each in its cell of B, and makes the others as below. model.R has it whole.")
        yield code(ties.solved(parameters, restricted), most=40)
