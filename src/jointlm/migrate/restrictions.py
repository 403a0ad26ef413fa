"""systemfit's restrictions, given as text or as a matrix, as equations in coefficients."""

import re
from itertools import accumulate, cycle

from jointlm.errors import SpecError, listing, nearest
from jointlm.language import Call, Expr, Name, Number, Star, Subscript, Sum, Unary, name_of, text
from jointlm.migrate.script import Script, no_equivalent
from jointlm.migrate.values import Matrix, items, numbers, strings, wrong
from jointlm.migrate.writing import linear, number

# car::makeHypothesis, which systemfit uses, reads "2 * a", "2 a" and "2a" alike.
_TERM = re.compile(r"([+\-\s]*+)([0-9]{1,30}\.?[0-9]*|\.[0-9]+)?[\s*]*+(.*)", re.DOTALL)


def restrictions(script: Script, matrix: Expr | None, rhs: Expr | None, rights: dict[str, Expr]) -> list[str]:
    value = script.value(matrix) if matrix else None
    if matrix is None or value is None:
        if rhs:
            raise SpecError("restrict.rhs needs a restrict.matrix.", rhs.span)
        return []
    totals = numbers(rhs, script.scope) if rhs else []
    if any(isinstance(item, str) for item in items(value).values):
        written = zip(strings(matrix, script.scope), cycle(totals or [None]))
        return [_from_text(equation, total, list(rights), matrix) for equation, total in written]
    if not isinstance(value, Matrix) and not isinstance(items(value).values[:1] and items(value).values[0], float):
        raise wrong(matrix, "restrictions as text or as a matrix")
    rows = value.rows if isinstance(value, Matrix) else (tuple(numbers(matrix, script.scope)),)
    columns = [_coefficient(label, key) for label, right in rights.items() for key in _columns(right)]
    if len(rows[0]) != len(columns) or len(totals) not in (0, len(rows)):
        raise SpecError(
            f"restrict.matrix needs a column for each of the {len(columns)} terms, and restrict.rhs a number for each "
            'of its rows. With factors, write the restrictions as text: "demand_price = 0".',
            matrix.span,
        )
    return [
        f"{linear(zip(row, columns, strict=True))} = {number(total)}"
        for row, total in zip(rows, cycle(totals or [0.0]))
    ]


def pooled(right: Expr) -> list[str]:
    """The same coefficients in every equation."""
    return [f"same({text(Subscript(Star(), key))})" for key in _columns(right)]


def _coefficient(label: str, key: str) -> str:
    return text(Subscript(Name(label), "Intercept" if key == "(Intercept)" else key))


def _columns(right: Expr) -> list[str]:
    """The terms of a plain sum, in R's order. A matrix fits them only if each is one column."""
    terms, signs = (right.terms, right.signs) if isinstance(right, Sum) else ((right,), ("+",))
    intercept, keys = True, []
    for term, sign in zip(terms, signs, strict=True):
        match term:
            case Number(value) | Unary("-", Number(value)):
                intercept = (value != 0) == ((sign == "+") == isinstance(term, Number))
            case Name() | Call() if sign == "+" and term != Name("."):
                keys.append(name_of(term))
            case _:
                way_out = "Write the formula as a plain sum, or the restrictions as text."
                raise no_equivalent("restricting this term by its position", term, way_out)
    return ["Intercept"] * intercept + list(dict.fromkeys(keys))


def _from_text(equation: str, total: float | None, labels: list[str], where: Expr) -> str:
    sides = [side.removeprefix("=") for side in _split(equation, "=")]
    if len(sides) > (2 if total is None else 1):
        raise SpecError(f"{equation!r} has more than one right side.", where.span)
    written = [linear(_term(term, labels, where) for term in _split(side, "+-") if term.strip()) for side in sides]
    return f"{written[0]} = {written[1] if len(written) == 2 else number(total or 0.0)}"


def _split(characters: str, marks: str) -> list[str]:
    """Cut before each mark that is outside brackets."""
    depths = accumulate((character in "([") - (character in ")]") for character in characters)
    cuts = [place for place, depth in enumerate(depths) if depth == 0 and characters[place] in marks]
    return [characters[start:end] for start, end in zip([0, *cuts], [*cuts, len(characters)], strict=True)]


def _term(term: str, labels: list[str], where: Expr) -> tuple[float, str]:
    signs, digits, name = next(_TERM.finditer(term.strip())).groups()
    weight = float(digits or 1) * (-1 if "-" in signs else 1)
    if not name:
        if signs.strip() == "-" and not digits:
            raise SpecError("a - in a restriction has no term after it.", where.span)
        return (weight if digits else 0.0), ""
    label, _, key = name.partition("_")
    if label not in labels or not key:
        hint = nearest(label, labels, f"The equations are {listing(labels)}.")
        raise SpecError(f"{name!r} is not an equation's name, an underscore and a term. {hint}", where.span)
    return weight, _coefficient(label, key)
