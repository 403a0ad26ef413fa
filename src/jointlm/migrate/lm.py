"""`lm(cbind(y1, y2) ~ x)`: least squares on complete rows."""

from jointlm.language import Binary, Name, String, text
from jointlm.migrate.script import Script, no_equivalent, refuse_others
from jointlm.migrate.values import as_formula
from jointlm.migrate.writing import call, options, refuse_dot, refuse_lags, two_sided

_PARAMETERS = ("formula", "data", "subset", "weights", "na.action")
_KEPT_OR_NOT = ("model", "x", "y", "qr")  # they say what R stores with the fit
_MISSING = {"na.omit": "drop", "na.exclude": "drop", "na.fail": "raise"}


def from_lm(script: Script) -> list[str]:
    given = script.arguments(_PARAMETERS)
    refuse_others(given, (*_PARAMETERS, *_KEPT_OR_NOT, "offset"))
    script.table(given.get("data"))
    left, right = two_sided(as_formula(given["formula"], script.scope), given["formula"])
    if "weights" in given:
        refuse_dot(right, "In R it includes the column of weights.")
    action = given.get("na.action", Name("na.omit"))
    missing = _MISSING.get(action.value if isinstance(action, String) else text(action))
    if missing is None:
        raise no_equivalent(f"na.action = {text(action)}", action)
    for key in ("subset", "weights", "offset"):
        if key in given:
            refuse_lags(given[key])
    offset = f" + {call('offset', given['offset'])}" if "offset" in given else ""
    directives = [call(key, given[key]) for key in ("weights", "subset") if key in given]
    return [text(Binary("~", left, right)) + offset, *directives, options(method="ols", missing=missing)]
