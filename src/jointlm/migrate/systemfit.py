"""`systemfit(…)`: its equations, instruments, method and control."""

from jointlm.errors import SpecError, listing
from jointlm.language import Binary, Call, Expr, Name, Sum, Unary, text, walk
from jointlm.migrate.restrictions import pooled, restrictions
from jointlm.migrate.script import Script, no_equivalent, refuse_others
from jointlm.migrate.values import Items, Value, items, strings, wrong
from jointlm.migrate.writing import check_same_meaning, options, refuse_dot, two_sided

_PARAMETERS = ("formula", "method", "inst", "data", "restrict.matrix", "restrict.rhs", "restrict.regMat", "pooled")
_METHODS = {"OLS": "ols", "WLS": "sur", "SUR": "sur", "2SLS": "2sls", "W2SLS": "3sls", "3SLS": "3sls"}
_DIVISORS = {"geomean": "geomean", "noDfCor": "n", "max": "max", "Theil": "theil"}
_CONTROL: dict[str, Value] = {
    "maxiter": 1.0,
    "methodResidCov": "geomean",
    "method3sls": "GLS",
    "centerResiduals": False,
    "residCovRestricted": True,
    "residCovWeighted": False,
    "singleEqSigma": None,
    **dict.fromkeys(["tol", "solvetol", "useMatrix", "model", "x", "y", "z"]),  # these change no estimator
}
_CONVERGES = 50  # a smaller maxiter asks for that many steps, not for convergence
_UNEQUAL_ROWS = "# If the equations miss different rows, systemfit keeps them all and its estimates differ."

Control = dict[str, tuple[Value, Expr]]  # each setting, and where to point for it


def from_systemfit(script: Script) -> list[str]:
    given = {_in_full(key): value for key, value in script.arguments((*_PARAMETERS, "control")).items()}
    if "restrict.regMat" in given:
        raise no_equivalent("restrict.regMat", given["restrict.regMat"], "State the restrictions in restrict.matrix.")
    refuse_others(given, (*_PARAMETERS, "control", *_CONTROL))
    method = strings(given["method"], script.scope)[0] if "method" in given else "OLS"
    if method not in _METHODS:
        raise no_equivalent(f"the method {method!r}", given["method"], f"Translated are {listing(_METHODS)}.")
    panel = script.table(given.get("data")).panel
    equations = _equations(script, given["formula"])
    instruments = _instruments(script, given, method, len(equations))
    rights = {label: right for label, (_, right) in equations.items()}
    if panel:
        ties = _panel_ties(script, given, rights)
    else:
        ties = restrictions(script, given.get("restrict.matrix"), given.get("restrict.rhs"), rights)
    several = bool(panel) or len(equations) > 1
    # In a panel the same formula of instruments has other values in each equation.
    common = not panel and len({_term_set(terms) for terms in instruments}) <= 1
    control = _control(script, given)
    _check_control(control, method, restricted=bool(ties), common=common)
    if several and _METHODS[method] in ("sur", "3sls"):
        script.notes.insert(0, _UNEQUAL_ROWS)
    return [
        *_formulas(equations, instruments, labelled=not panel),
        *([f"by({text(Name(panel[0]))}, unit = {text(Name(panel[1]))})"] if panel else []),
        *(["cov(*) = 0"] if several and method.startswith("W") else []),
        *ties,
        _options(control, method),
    ]


def _equations(script: Script, expr: Expr) -> dict[str, tuple[Expr, Expr]]:
    system = items(script.value(expr))
    labels = [label or f"eq{place}" for place, label in enumerate(system.names, 1)]
    if not labels or len(set(labels)) < len(labels):
        raise wrong(expr, "a list of formulas with different names")
    equations = {label: two_sided(value, expr) for label, value in zip(labels, system.values, strict=True)}
    for _, right in equations.values():
        if len(equations) > 1:
            refuse_dot(right, "In R it includes the other equations' outcomes.")
        for node in walk(right):
            if isinstance(node, Call) and node.function.text == "offset":
                raise SpecError("systemfit ignores offset(…), and jointlm would not. Take it out.", node.span)
    return equations


def _instruments(script: Script, given: dict[str, Expr], method: str, count: int) -> list[Expr]:
    """A list of terms for each equation, or none at all."""
    inst = given.get("inst")
    if not method.endswith("SLS"):
        if inst:
            script.notes.insert(0, f"# The instruments are left out: {method} uses none, in systemfit as here.")
        return []
    if inst is None:
        raise SpecError(f"{method} needs instruments, such as inst = ~ z1 + z2.", given["method"].span)
    value = script.value(inst)
    formulas = value.values if isinstance(value, Items) else (value,) * count
    sides = [formula.operand for formula in formulas if isinstance(formula, Unary)]
    if len(sides) != count or len(formulas) != count:
        raise wrong(inst, "a one-sided formula, or a list with one for each equation")
    for side in sides:
        check_same_meaning(side)
        refuse_dot(side, "In R it includes the outcomes.")
    return sides


def _term_set(terms: Expr) -> frozenset[Expr]:
    return frozenset(terms.terms if isinstance(terms, Sum) and "-" not in terms.signs else (terms,))


def _panel_ties(script: Script, given: dict[str, Expr], rights: dict[str, Expr]) -> list[str]:
    if len(rights) > 1:
        raise wrong(given["formula"], "one formula, as the data are a panel,")
    if "restrict.matrix" in given:
        way_out = "Its names depend on the data. Add equations such as GM[value] = GE[value] to the spec by hand."
        raise no_equivalent("restrict.matrix on a panel", given["restrict.matrix"], way_out)
    (right,) = rights.values()
    refuse_dot(right, "In R it includes the index columns.")
    is_pooled = script.value(given["pooled"]) if "pooled" in given else False
    if not isinstance(is_pooled, bool):
        raise wrong(given["pooled"], "TRUE or FALSE")
    return pooled(right) if is_pooled else []


def _formulas(equations: dict[str, tuple[Expr, Expr]], instruments: list[Expr], labelled: bool) -> list[str]:
    shared = len(set(instruments)) == 1
    lines = []
    for place, (label, (left, right)) in enumerate(equations.items()):
        formula = Binary("~", left, right if shared or not instruments else Binary("|", right, instruments[place]))
        lines.append(f"{text(Name(label))}: " * labelled + text(formula))
    return [*lines, f"instruments({text(instruments[0])})"] if shared else lines


def _in_full(key: str) -> str:
    """R takes a unique beginning for a name, and systemfit's manual writes `maxit`."""
    matches = [name for name in _CONTROL if name.startswith(key)]
    return matches[0] if len(matches) == 1 else key


def _control(script: Script, given: dict[str, Expr]) -> Control:
    control: Control = {key: (script.value(given[key]), given[key]) for key in given if key in _CONTROL}
    if expr := given.get("control"):
        if control:
            cause = f"systemfit ignores {listing(control)} when control is given. Move it into systemfit.control(…)."
            raise SpecError(cause, expr.span)
        settings = script.value(expr)
        if not isinstance(settings, Items) or None in settings.names:
            raise wrong(expr, "systemfit.control(…) with named arguments")
        control = {
            _in_full(str(key)): (value, expr) for key, value in zip(settings.names, settings.values, strict=True)
        }
        for key in control:
            if key not in _CONTROL:
                raise no_equivalent(key, expr)
    return {key: (value, script.call) for key, value in _CONTROL.items()} | control


def _check_control(control: Control, method: str, restricted: bool, common: bool) -> None:
    """Refuse each setting that makes another estimator of this model than ours."""
    weighted = _METHODS[method] in ("sur", "3sls")
    allowed: dict[str, tuple[Value, ...]] = {
        "centerResiduals": (False,),
        "singleEqSigma": (None, True),
        # With restrictions, systemfit's Theil divisor takes its trace from the unrestricted designs.
        "methodResidCov": tuple(name for name in _DIVISORS if not (name == "Theil" and restricted and weighted)),
    }
    if restricted and weighted:
        allowed |= {"residCovRestricted": (True,), "residCovWeighted": (False,)}
    if method == "3SLS":  # with common instruments the forms are one estimator
        forms = ("GMM", "GLS", "IV", "Schmidt") + ("EViews",) * (not restricted)
        allowed["method3sls"] = forms if common else forms[:1]
    for key, values in allowed.items():
        value, where = control[key]
        if value not in values:
            way_out = f"To translate the rest, set {key} = {_in_r(values[0])}; the estimates may then change."
            raise no_equivalent(f"for this model, {key} = {_in_r(value)}", where, way_out)


def _in_r(value: Value) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return "NULL" if value is None else str(value).upper() if isinstance(value, bool | float) else "…"


def _options(control: Control, method: str) -> str:
    steps, where = control["maxiter"]
    if not isinstance(steps, float):
        raise wrong(where, "a number for maxiter")
    iterate = steps > 1 and method in ("WLS", "SUR", "3SLS")  # systemfit takes one step of W2SLS, whatever maxiter is
    if iterate and steps < _CONVERGES:
        way_out = f"It takes one step, or iterates to convergence: set maxiter to 1, or to {_CONVERGES} or more."
        raise no_equivalent(f"maxiter = {steps:g}", where, way_out)
    missing = "drop" if _METHODS[method] in ("sur", "3sls") else None
    divisor = _DIVISORS[str(control["methodResidCov"][0])]
    return options(method=_METHODS[method], divisor=divisor, iterate=iterate, missing=missing)
