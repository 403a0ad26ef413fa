"""How the library warns."""

import sys
import warnings

from jointlm.errors import ModelWarning


def warn(message: str) -> None:
    """A `ModelWarning` that points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jointlm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ModelWarning, stacklevel=level)
