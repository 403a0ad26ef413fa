"""`Model` and `Fit`: thin fronts for the layers below."""

from jointlm.api.fitted_model import Fit
from jointlm.api.model import Model, compile, fit

__all__ = ["Fit", "Model", "compile", "fit"]
