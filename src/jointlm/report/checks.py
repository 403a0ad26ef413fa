"""The summary's account of what the fit takes on trust."""

from collections.abc import Iterator, Sequence
from math import isnan

from jointlm.errors import listing
from jointlm.report import numbers
from jointlm.report.blocks import Block, Heading, Paragraph, table
from jointlm.report.estimates import F_TEST, f_test
from jointlm.results.checks import WEAK, Check
from jointlm.results.questions.sensitivity import resting_on_zeros
from jointlm.results.result import Result

MOST = 8


def checks(result: Result) -> Iterator[Block]:
    found = result.checks
    if found.exclusions:
        yield Heading("Check of the zeros in B")
        yield Paragraph(
            "A joint fit trusts each zero in B, and a false one biases the other outcomes. "
            f"Each row tests the others' terms that one outcome leaves out{_holm(found.exclusions)}."
        )
        yield from _tests(found.exclusions, "Leaves out")
    yield from _resting(result)
    if found.zeros:
        yield Heading("Check of the zeros in Σ")
        yield Paragraph(f"A bare cov(…) left these pairs at 0. Each row is a score test of that{_holm(found.zeros)}.")
        yield from _tests(found.zeros, "With")
    if found.first_stages:
        yield Heading("Strength of the instruments")
        yield Paragraph(f"The first-stage F of each endogenous column. Below {WEAK}, the instruments are weak.")
        yield from _tests(found.first_stages, "Column", weakest=True)
    if result.options.instrumented:
        yield Heading("Validity of the instruments")
        if found.sargan:
            yield Paragraph(f"Sargan's test that the instruments are unrelated to the errors{_holm(found.sargan)}.")
            yield from _tests(found.sargan, "")
        tested, encoding = {check.outcome for check in found.sargan}, result.encoding
        if exact := [encoding.names[j] for j in encoding.kept if encoding.names[j] not in tested]:
            yield Paragraph(f"There is no instrument to spare, and so no test, for {listing(exact)}.", "note")


def _resting(result: Result) -> Iterator[Block]:
    if not (found := resting_on_zeros(result)):
        return
    few, rows = found[:MOST], []
    for one, places in zip(few, numbers.shared_places(one.std_error for one in few), strict=True):
        figures = one.estimate, one.std_error, one.estimate_without, one.std_error_without
        rows.append((f"{one.outcome}[{one.term}]", *(numbers.rounded(x, places) for x in figures)))
    yield Heading("What rests on the zeros in B")
    yield Paragraph(
        "Other outcomes' zeros cut these errors by more than a tenth. A zero that is slightly false biases the "
        "estimate before a test can see it, so each is also given untrusted: without those zeros."
    )
    yield table(("", "Estimate", "Error", "Untrusted", "Error"), "lr", rows)
    yield table(("", "Rests on"), "ll", ((row[0], one.zeros) for row, one in zip(rows, few, strict=True)))
    more = f" These are the {MOST} deepest cuts of {len(found):,}; fit.sensitivity() has all." * (len(found) > MOST)
    sources = "; or ".join(dict.fromkeys(one.compared_with for one in few))
    yield Paragraph(f"An outcome's untrusted figures come from {sources}.{more}", "note")


def _holm(found: Sequence[Check]) -> str:
    return "; p is Holm-adjusted" * (sum(not isnan(check.statistic) for check in found) > 1)


def _tests(found: Sequence[Check], about: str, weakest: bool = False) -> Iterator[Block]:
    made = [check for check in found if not isnan(check.statistic)]
    worst = sorted(made, key=lambda c: (c.statistic,) if weakest else (c.p_value, -c.statistic))[:MOST]
    if made:
        rows = (
            (c.outcome, listing(c.about, 3), *f_test(c.statistic, c.df_num, c.df_denom, c.p_value))
            for c in (worst if len(made) > MOST else made)
        )
        yield table(("Outcome", about, *F_TEST), "llr", rows)
    if len(made) > MOST:
        which = "weakest" if weakest else "most doubtful"
        yield Paragraph(f"These are the {MOST} {which} of {len(made):,}.", "note")
    if untold := [f"{c.outcome} ({listing(c.about, 3)})" for c in found if isnan(c.statistic)]:
        yield Paragraph(f"There are too few rows to tell for {listing(untold)}.")
