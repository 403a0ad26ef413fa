"""Matching a call's arguments to a function's parameters."""

from collections.abc import Sequence

from jointlm.errors import SpecError, listing, nearest
from jointlm.language.nodes import Argument, Call, Expr


def bind(call: Call, parameters: Sequence[str], required: int = 0) -> dict[str, Expr]:
    """The arguments by parameter, of which the first `required` must be given.

    As in R, whole names are matched first, then unique beginnings of names, and what is left goes by position.
    """
    usage = f"{call.function.text}({', '.join(parameters)})"
    bound: dict[str, Expr] = {}
    for argument in sorted(call.arguments, key=lambda a: (a.name is None, a.name not in parameters)):
        bound[_parameter(argument, [p for p in parameters if p not in bound], parameters, usage)] = argument.value
    if missing := [parameter for parameter in parameters[:required] if parameter not in bound]:
        raise SpecError(f"{usage} needs a value for {listing(missing)}.", call.span)
    return bound


def _parameter(argument: Argument, free: list[str], parameters: Sequence[str], usage: str) -> str:
    name = argument.name
    if name is None:
        if not free:
            raise SpecError(f"too many arguments for {usage}.", argument.span)
        return free[0]
    if name in parameters:
        if name not in free:
            raise SpecError(f"the argument {name!r} is given twice. Keep one.", argument.span)
        return name
    matches = [parameter for parameter in free if parameter.startswith(name)]
    if len(matches) != 1:
        hint = f"Write {' or '.join(matches)} in full." if matches else nearest(name, parameters)
        raise SpecError(f"{usage} has no argument {name!r}. {hint}".rstrip(), argument.span)
    return matches[0]
