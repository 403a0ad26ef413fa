"""R's formulas: terms, functions, contrasts and bases, with their state frozen at the first look at the data."""

from jointlm.compiler.formula.contrasts import Coding, coding
from jointlm.compiler.formula.kinds import Categorical, Contrast, Kind, Numeric
from jointlm.compiler.formula.terms import Terms, contrasted, expand
from jointlm.compiler.formula.variables import Variables, freeze

__all__ = [
    "Categorical",
    "Coding",
    "Contrast",
    "Kind",
    "Numeric",
    "Terms",
    "Variables",
    "coding",
    "contrasted",
    "expand",
    "freeze",
]
