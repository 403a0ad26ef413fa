"""The statements that every translation writes."""

from collections.abc import Iterable

from jointlm.errors import SpecError
from jointlm.language import Argument, Binary, Call, Expr, Name, Number, String, Sum, text, walk
from jointlm.migrate.script import no_equivalent
from jointlm.migrate.values import Value, function_of, wrong


def call(function: str, *arguments: Expr) -> str:
    return f"{function}({', '.join(map(text, arguments))})"


def options(**settings: str | bool | None) -> str:
    """The statement that sets those that are neither None nor False."""
    chosen = {
        key: text(String(value)) if isinstance(value, str) else "TRUE" for key, value in settings.items() if value
    }
    return f"options({', '.join(f'{key} = {value}' for key, value in chosen.items())})"


def number(value: float) -> str:
    return "-" * (value < 0) + text(Number(abs(value)))


def linear(terms: Iterable[tuple[float, str]]) -> str:
    """`a - 2 * b + 3`, from multipliers and what they multiply; "" is the constant 1."""
    written = "".join(
        (" - " if weight < 0 else " + ")
        + " * ".join(filter(None, [number(abs(weight)) if abs(weight) != 1 or not term else "", term]))
        for weight, term in terms
        if weight
    )
    return ("-" + written[3:] if written.startswith(" - ") else written[3:]) or "0"


def two_sided(value: Value, expr: Expr) -> tuple[Expr, Expr]:
    """The sides of an R formula, in a form that means the same in a spec."""
    if not isinstance(value, Binary):
        raise wrong(expr, "a formula with two sides")
    check_same_meaning(value.left)
    check_same_meaning(value.right)
    left = value.left
    if isinstance(left, Sum) or (isinstance(left, Binary) and ":" in text(left)):
        left = Call(Name("I"), (Argument(None, left),))
    return left, value.right


def check_same_meaning(side: Expr) -> None:
    if isinstance(side, Binary) and side.op == "|":
        raise SpecError("lm and systemfit read this | as 'or'. Write I(a | b), or give instruments as inst.", side.span)
    refuse_lags(side)


def refuse_lags(expr: Expr) -> None:
    for node in walk(expr):
        if isinstance(node, Call) and function_of(node) in ("lag", "diff"):
            way_out = (
                "R's own lag shifts nothing in a data frame, while jointlm's shifts rows. Add it to the spec by hand."
            )
            raise no_equivalent(f"R's {function_of(node)}(…)", node, way_out)


def refuse_dot(side: Expr, reason: str) -> None:
    for node in walk(side):
        if node == Name("."):
            raise no_equivalent("this dot", node, f"{reason} Write out the columns.")
