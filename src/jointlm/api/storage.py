"""Fits as files."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jointlm.errors import DataError, SpecError
from jointlm.results.result import Result
from jointlm.storage import saved

if TYPE_CHECKING:
    from jointlm.api.fitted_model import Fit


class FitStorage:
    _result: Result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, without its rows, for `jointlm.load`. An old file is replaced whole or not at all."""
        saved.save(self._result, _checked(path))

    def __reduce__(self) -> tuple[type, tuple[Result]]:
        """A pickle holds the result with its rows, and nothing that was cached from it."""
        return type(self), (self._result,)


def load(path: str | os.PathLike[str], *, env: Mapping[str, object] | None = None) -> "Fit":
    """A fit that `Fit.save` wrote. `env` gives again any functions of your own that its spec calls."""
    from jointlm.api.fitted_model import Fit  # which derives from the class above

    if env is not None and not isinstance(env, Mapping):
        raise SpecError(f"env must be a dict of names and values, not {type(env).__name__}.")
    return Fit(saved.load(_checked(path), env or {}))


def _checked(path: object) -> str | os.PathLike[str]:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"a saved fit is a file, so this takes a path, not {type(path).__name__}.")
    return path
