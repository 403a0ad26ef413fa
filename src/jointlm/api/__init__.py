"""`Model` and `Fit`: thin fronts for the layers below."""

from jointlm.api.display import table
from jointlm.api.fitted_model import Fit
from jointlm.api.model import Model, compile, fit, load
from jointlm.api.questions import compare

__all__ = ["Fit", "Model", "compare", "compile", "fit", "load", "table"]
