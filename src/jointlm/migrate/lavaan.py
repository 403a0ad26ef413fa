"""lavaan's path models: what its functions add to the syntax by default, written out as a spec."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from jointlm.errors import SpecError, listing, nearest
from jointlm.language import Argument, Binary, Call, Expr, Name, Number, Paren, Subscript, Sum, Unary, text, walk
from jointlm.migrate.lavaan_syntax import INTERCEPT, Key, Syntax, read_syntax
from jointlm.migrate.script import Script, no_equivalent, refuse_others
from jointlm.migrate.values import strings, wrong
from jointlm.migrate.writing import call, number, options

MAX_OUTCOMES = 500
_SWITCHES = ("auto.var", "auto.cov.y", "int.ov.free", "meanstructure", "fixed.x")
_CHOICES = {
    "estimator": ("ml",),
    "likelihood": ("normal",),
    "se": ("standard",),
    "missing": ("listwise", "ml", "fiml", "direct"),
}


@dataclass(frozen=True, slots=True)
class Defaults:
    """Those of `sem()`, under lavaan's names."""

    auto_var: bool = True
    auto_cov_y: bool = True
    int_ov_free: bool = True
    meanstructure: bool = False
    fixed_x: bool = True
    listwise: bool = True


SEM = Defaults()


def from_sem(script: Script) -> list[str]:
    given = {key.replace("_", "."): value for key, value in script.arguments(("model", "data")).items()}
    refuse_others(given, ("model", "data", "constraints", "verbose", "warn", *_SWITCHES, *_CHOICES))
    script.table(given.get("data"))
    defaults = Defaults(auto_var=False, auto_cov_y=False, int_ov_free=False) if script.fitter == "lavaan" else SEM
    for key, expr in given.items():
        if key in _SWITCHES:
            if not isinstance(switch := script.value(expr), bool):
                raise wrong(expr, "TRUE or FALSE")
            defaults = replace(defaults, **{key.replace(".", "_"): switch})
        elif key in _CHOICES:
            choice = strings(expr, script.scope)[0]
            if choice.lower() not in (*_CHOICES[key], "default"):
                way_out = 'Take it out; for robust or bootstrap errors, add options(vcov = "…") to the spec.'
                raise no_equivalent(f'{key} = "{choice}"', expr, way_out)
            if key == "missing":
                defaults = replace(defaults, listwise=choice.lower() in ("listwise", "default"))
    lines = [line for key in ("model", "constraints") if key in given for line in strings(given[key], script.scope)]
    return from_lavaan("\n".join(lines), defaults)


def from_lavaan(model: str, defaults: Defaults = SEM) -> list[str]:
    syntax = read_syntax(model)
    rights = _right_sides(syntax)
    free = _free_pairs(syntax, rights, defaults)
    _check_recursive(syntax, rights, free)
    _check_defaults(syntax, rights, defaults)
    has_means = defaults.meanstructure or not defaults.listwise or any(r == INTERCEPT for *_, r in syntax.parameters)
    lines = [f"{text(Name(outcome))} ~ {' + '.join(map(_term, terms)) or '1'}" for outcome, terms in rights.items()]
    lines += _covariances(list(rights), free)
    if has_means and not defaults.int_ov_free:
        intercepts = [(outcome, "~", INTERCEPT) for outcome in rights]
        lines += [f"{text(_reference(key))} = 0" for key in intercepts if key not in syntax.parameters]
    lines += _constraints(syntax)
    if defaults.listwise:
        return [*lines, options(method="ml", missing="drop")]
    # lavaan drops a row that lacks any predictor, also for the outcomes that do not use it.
    columns = dict.fromkeys(name for outcome in rights for name in _parents(rights, outcome))
    if any(set(columns) - set(_parents(rights, outcome)) for outcome in rights):
        lines.append(f"subset(!is.na({' + '.join(text(Name(column)) for column in columns)}))")
    return [*lines, options(method="ml")]


def _term(term: str) -> str:
    """lavaan's `x:x` is a square, where R's is only `x`."""
    first, *others = (text(Name(name)) for name in term.split(":"))
    return f"I({first}^2)" if others == [first] else ":".join([first, *others])


def _parents(rights: dict[str, list[str]], outcome: str) -> list[str]:
    return [name for term in rights[outcome] for name in term.split(":")]


def _right_sides(syntax: Syntax) -> dict[str, list[str]]:
    """As in lavaan, a variable whose mean, variance or covariance is stated is modelled, even if it is a predictor."""
    rights: dict[str, list[str]] = {left: [] for left, op, _ in syntax.parameters if op == "~"}
    for left, op, right in syntax.parameters:
        if op == "~~":
            rights.setdefault(left, [])
            rights.setdefault(right, [])
        elif right != INTERCEPT:
            rights[left].append(right)
    if not 0 < len(rights) <= MAX_OUTCOMES:
        raise SpecError(f"the model must have from 1 to {MAX_OUTCOMES} outcomes, as in y ~ x, but has {len(rights)}.")
    return rights


def _free_pairs(syntax: Syntax, rights: dict[str, list[str]], defaults: Defaults) -> list[tuple[str, ...]]:
    """The covariances that are not 0: those stated, and those among the outcomes that predict nothing."""
    predictors = {term for terms in rights.values() for term in terms}
    last = {outcome for outcome, terms in rights.items() if terms and outcome not in predictors and defaults.auto_cov_y}

    def is_free(a: str, b: str) -> bool:
        stated = syntax.parameters.get((min(a, b), "~~", max(a, b)))
        return stated.value != 0 if stated else a in last and b in last

    return [pair for pair in combinations(rights, 2) if is_free(*pair)]


def _check_recursive(syntax: Syntax, rights: dict[str, list[str]], free: list[tuple[str, ...]]) -> None:
    """Only in a recursive system is lavaan's likelihood that of a joint regression."""
    for (_, _, right), parameter in syntax.parameters.items():
        if ":" in right and not rights.keys().isdisjoint(right.split(":")):
            raise no_equivalent("lavaan's product with a modelled variable", parameter.place, "Make it a column.")
    way_out = "jointlm fits such a system with instruments: write it with instruments(…) by hand."
    graph = {outcome: [name for name in terms if name in rights] for outcome, terms in rights.items()}
    ancestors: dict[str, set[str]] = {}
    try:
        for outcome in TopologicalSorter(graph).static_order():
            ancestors[outcome] = set(graph[outcome]).union(*(ancestors[parent] for parent in graph[outcome]))
    except CycleError as cycle:
        raise SpecError(
            f"the feedback loop through {listing(cycle.args[1][1:])} has no equivalent. {way_out}"
        ) from None
    for a, b in free:
        if a in ancestors[b] or b in ancestors[a]:
            place = syntax.parameters[min(a, b), "~~", max(a, b)].place
            raise no_equivalent(f"{a} ~~ {b}, where one predicts the other,", place, way_out)


def _check_defaults(syntax: Syntax, rights: dict[str, list[str]], defaults: Defaults) -> None:
    predictors = {term for terms in rights.values() for term in terms}
    if not defaults.auto_var and (unstated := [y for y in rights if (y, "~~", y) not in syntax.parameters]):
        raise SpecError(f"lavaan() fixes the variance of {listing(unstated)} at 0. Add auto.var = TRUE, or use sem().")
    if not defaults.listwise and (mediators := [outcome for outcome in rights if outcome in predictors]):
        raise SpecError(
            f'missing = "ml" has no equivalent when an outcome is also a predictor, as {listing(mediators)} is: '
            'jointlm does not fill in predictors. Use missing = "listwise".'
        )
    modelled = any(not rights[outcome] for outcome in rights.keys() & predictors)
    if not defaults.fixed_x and (modelled or not defaults.listwise or not defaults.int_ov_free):
        raise SpecError("for this model fixed.x = FALSE has no equivalent: jointlm conditions on the predictors.")


def _covariances(outcomes: list[str], free: list[tuple[str, ...]]) -> list[str]:
    if len(outcomes) > 1 and not free:
        return ["cov(*) = 0"]
    everything = len(free) == len(outcomes) * (len(outcomes) - 1) // 2
    groups = [tuple(outcomes)] if everything and free else free
    return [call("cov", *map(Name, group)) for group in groups]


def _reference(key: Key) -> Expr:
    left, op, right = key
    if op == "~":
        return Subscript(Name(left), "Intercept" if right == INTERCEPT else _term(right))
    names = dict.fromkeys([left, right])
    return Call(Name("var" if left == right else "cov"), tuple(Argument(None, Name(name)) for name in names))


def _constraints(syntax: Syntax) -> Iterator[str]:
    """Fixed values, shared labels, == and :=."""
    groups: dict[str, list[Expr]] = {}
    # equal("y~x") names a parameter that has no label of its own.
    unlabelled = {"".join(key): key for key, parameter in syntax.parameters.items() if not parameter.label}
    unlabelled |= {"".join(key[::-1]): key for key in unlabelled.values() if key[1] == "~~"}
    for key, parameter in syntax.parameters.items():
        if parameter.value is not None:
            yield f"{text(_reference(key))} = {number(parameter.value)}"
        if label := parameter.label:
            groups.setdefault(label, [_reference(unlabelled[label])] if label in unlabelled else []).append(
                _reference(key)
            )
    yield from (" = ".join(map(text, group)) for group in groups.values() if len(group) > 1)
    labels = {label: group[0] for label, group in groups.items()}
    for equation in syntax.equations:
        _check_linear(equation)
        yield f"{text(_substituted(equation.left, labels))} = {text(_substituted(equation.right, labels))}"
    defined = {name.text: name for name, _ in syntax.definitions} | labels
    for name, expression in syntax.definitions:
        yield f"{text(name)} := {text(_substituted(expression, defined))}"


def _check_linear(equation: Binary) -> None:
    def varies(expr: Expr) -> bool:
        return any(isinstance(node, Name) for node in walk(expr))

    for node in walk(equation):
        match node:
            case Binary("*", left, right):
                nonlinear = varies(left) and varies(right)
            case Binary("/", _, right):
                nonlinear = varies(right)
            case _:
                nonlinear = isinstance(node, Binary | Call) and node is not equation and varies(node)
        if nonlinear:
            raise no_equivalent("a nonlinear constraint", node, "Restrictions are linear; test it with := instead.")


def _substituted(expr: Expr, labels: dict[str, Expr]) -> Expr:
    match expr:
        case Name(label) if label in labels:
            return labels[label]
        case Name(label):
            hint = nearest(label, labels, f"Put it on a parameter, as in y ~ {label}*x.")
            raise SpecError(f"no parameter has the label {label!r}. {hint}", expr.span)
        case Number():
            return expr
        case Paren(inner):
            return Paren(_substituted(inner, labels))
        case Unary(op, operand):
            return Unary(op, _substituted(operand, labels))
        case Binary(op, left, right):
            return Binary(op, _substituted(left, labels), _substituted(right, labels))
        case Sum(terms, signs):
            return Sum(tuple(_substituted(term, labels) for term in terms), signs)
        case Call(function, arguments):
            return Call(function, tuple(Argument(a.name, _substituted(a.value, labels)) for a in arguments))
    raise SpecError("expected arithmetic on labels here.", expr.span)
