"""Linear equations, solved for their latest unknowns: x = R γ + origin, where γ are the earliest free ones."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from jointlm.core.system import Affine

_CONSTANT = -1
_CANCELLED = 1e-10  # what is left of a sum, as a share of its terms, when it is only rounding


@dataclass
class Equations:
    """Sparse Gauss–Jordan elimination, an equation at a time, so that the one that contradicts can be named."""

    solved: dict[int, dict[int, float]] = field(default_factory=dict)  # unknown: its value in free ones and 1
    _users: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, slopes: dict[int, float], constant: float) -> bool:
        """Impose slopes · x + constant = 0. False if that contradicts the equations so far."""
        row: dict[int, float] = {}
        for unknown, slope in [*slopes.items(), (_CONSTANT, constant)]:
            _add_to(row, slope, self.solved.get(unknown, {unknown: 1.0}))
        pivot = max(row, default=_CONSTANT)
        if pivot == _CONSTANT:
            return not row
        slope = row.pop(pivot)
        self.solved[pivot] = value = {unknown: -weight / slope for unknown, weight in row.items()}
        users = self._users.pop(pivot, set())
        for user in users:
            _add_to(self.solved[user], self.solved[user].pop(pivot, 0.0), value)
        for unknown in value.keys() - {_CONSTANT}:
            self._users[unknown] |= {pivot, *users}
        return True

    def affine(self, size: int) -> Affine:
        """The solutions for the first `size` unknowns, which do not depend on later ones."""
        solved = {unknown: value for unknown, value in self.solved.items() if unknown < size}
        is_free, origin = np.ones(size, bool), np.zeros(size)
        is_free[list(solved)] = False
        origin[list(solved)] = [value.get(_CONSTANT, 0.0) for value in solved.values()]
        free = np.flatnonzero(is_free)
        entries = [(row, at, weight) for row, value in solved.items() for at, weight in value.items() if at >= 0]
        rows, unknowns, weights = np.array(entries).reshape(-1, 3).T
        places = np.append(free, rows.astype(int)), np.searchsorted(free, np.append(free, unknowns))
        return Affine(csr_array((np.append(np.ones(len(free)), weights), places), (size, len(free))), origin, free)


def _add_to(row: dict[int, float], factor: float, other: dict[int, float]) -> None:
    for unknown, weight in other.items():
        row[unknown] = row.get(unknown, 0.0) + factor * weight
        if abs(row[unknown]) <= _CANCELLED * abs(factor * weight):
            del row[unknown]
