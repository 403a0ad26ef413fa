"""Libraries that only some users need."""

from importlib import import_module
from typing import Any

from jointlm.errors import JointlmError


def require(module: str, extra: str) -> Any:
    """The imported `module`, or an error that says how to install the `extra` that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise JointlmError(
            f"this needs {module}, which cannot be imported ({error}). "
            f'In a clone of jointlm, run: pip install ".[{extra}]"'
        ) from error
