"""The distributions that statistics are referred to."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jointlm.core.coefficients import Coefficients, Contrast
from jointlm.core.kenward import hotelling
from jointlm.core.linalg import Array


class Reference(Protocol):
    """`nu` is the least residual df among the outcomes that each function involves, or that are tied to them."""

    def df(self, contrast: Contrast, nu: Array) -> Array:
        """Of the t statistic of each function."""

    def joint(self, contrast: Contrast, nu: float, combinations: int) -> tuple[float, float]:
        """λ and df such that λ W / m is F on (m, df), for m functions of so many combinations of outcomes."""

    def stored(self) -> "Reference":
        """What a saved fit keeps: an equivalent that holds no unit or cluster, only dataclasses, numbers and arrays."""


@dataclass(frozen=True)
class Student:
    """t and Hotelling's F, on the residual df unless `fixed` ones are given. Infinitely many make it normal."""

    fixed: float | None = None

    def df(self, contrast: Contrast, nu: Array) -> Array:
        return nu if self.fixed is None else np.full(len(nu), self.fixed)

    def joint(self, contrast: Contrast, nu: float, combinations: int) -> tuple[float, float]:
        return hotelling(nu if self.fixed is None else self.fixed, combinations)

    def stored(self) -> "Student":
        return self


@dataclass(frozen=True)
class KenwardRogerF:
    coefficients: Coefficients

    def df(self, contrast: Contrast, nu: Array) -> Array:
        return self.coefficients.kenward_roger_df(contrast)

    def joint(self, contrast: Contrast, nu: float, combinations: int) -> tuple[float, float]:
        return self.coefficients.kenward_roger_joint(contrast)

    def stored(self) -> "KenwardRogerF":
        return self
