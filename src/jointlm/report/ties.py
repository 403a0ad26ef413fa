"""What the restrictions make of each coefficient, and of Σ, in words."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from jointlm.compiler.parameters import Parameters
from jointlm.compiler.restrictions import Restricted
from jointlm.core.linalg import Array, Index
from jointlm.errors import listing
from jointlm.report.numbers import count, exact


class Status(IntEnum):
    FREE = 0
    TIED = 1
    FIXED = 2

    def __str__(self) -> str:
        return self.name.lower()


def statuses(parameters: Parameters, restricted: Restricted) -> Index:
    """The `Status` of each coefficient."""
    if (affine := restricted.beta) is None:
        return np.full(parameters.count, Status.FREE)
    return _statuses(affine.R)


def sigma_statuses(restricted: Restricted) -> Index:
    """(q, q): the `Status` of each entry of Σ. Those of a share outside the likelihood follow from the others."""
    structure, embed = restricted.structure, np.abs(restricted.embed)
    found = np.where(embed @ structure.live @ embed.T > 0, Status.TIED, Status.FIXED)
    kept = restricted.embed.argmax(axis=0)
    a, b = kept[structure.a], kept[structure.b]
    found[a, b] = found[b, a] = Status.FREE if structure.ties is None else _statuses(structure.ties)
    return found


def _statuses(uses: "Array | csr_array[np.float64]") -> Index:
    """From the slopes of an affine map: a row is free if it has one parameter, which no other row has."""
    rows, columns = uses.nonzero()
    found = np.full(uses.shape[0], Status.FIXED)
    found[rows] = Status.FREE
    found[rows[(np.bincount(columns)[columns] > 1) | (np.bincount(rows)[rows] > 1)]] = Status.TIED
    return found


def groups(parameters: Parameters, restricted: Restricted) -> Index:
    """A number from 1 for each set of coefficients that are tied together, and 0 for the others."""
    found, tied = np.zeros(parameters.count, int), statuses(parameters, restricted) == Status.TIED
    if restricted.beta is not None and tied.any():
        uses = abs(restricted.beta.R[np.flatnonzero(tied)])
        found[tied] = connected_components(uses @ uses.T, directed=False)[1] + 1
    return found


def solved(parameters: Parameters, restricted: Restricted) -> Iterator[str]:
    """Each coefficient that is not in γ, as an equation in those that are."""
    if (affine := restricted.beta) is None:
        return
    R = affine.R
    for i in np.setdiff1d(np.arange(parameters.count), affine.free):
        at = slice(R.indptr[i], R.indptr[i + 1])
        terms = [exact(affine.origin[i])] if affine.origin[i] or at.start == at.stop else []
        for slope, free in sorted(zip(R.data[at], affine.free[R.indices[at]], strict=True), key=lambda term: term[1]):
            sign = ("- " if slope < 0 else "+ ") if terms else "-" * bool(slope < 0)
            factor = "" if exact(abs(slope)) == "1" else f"{exact(abs(slope))} * "
            terms.append(sign + factor + parameters.name(free))
        yield f"{parameters.name(i)} = {' '.join(terms)}"


def free_coefficients(parameters: Parameters, restricted: Restricted) -> int:
    return parameters.count if restricted.beta is None else len(restricted.beta.free)


def sigma_pattern(parameters: Parameters, restricted: Restricted) -> str:
    """A sentence."""
    structure, encoding = restricted.structure, parameters.encoding
    if not structure.size:
        return "Σ is wholly given."
    if len(structure.origin) == 1:
        shape = "one variance"
    elif not structure.separable or sum(map(len, structure.free_blocks)) < len(structure.origin):
        shape = "diagonal and restricted" if len(structure.blocks) == len(structure.origin) else "restricted"
    elif len(structure.blocks) in (1, len(structure.origin)):
        shape = "unstructured" if len(structure.blocks) == 1 else "diagonal"
    else:
        blocks = (f"({listing(encoding.names[encoding.kept[j]] for j in block)})" for block in structure.blocks)
        shape = f"block-diagonal in {listing(blocks)}"
    sentence = f"Σ is {shape}, with {count(structure.size, 'free parameter')}."
    if encoding.shares:
        last = listing(encoding.names[group.outcomes[-1]] for group in encoding.shares)
        sentence += f" The entries for {last} follow from adding up."
    return sentence
