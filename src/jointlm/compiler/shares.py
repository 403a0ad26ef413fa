"""Outcomes that add up, row by row."""

from collections.abc import Iterator

import numpy as np

from jointlm.compiler.encoding import Encoding, Shares
from jointlm.compiler.rows import BadRow
from jointlm.core.linalg import Array, Index, Mask, lengths
from jointlm.language import Name, text

_ALWAYS = 5e-4  # a gap of this share of the total passes however many decimals are shown: the parts were rounded
_NEVER = 0.05  # and one above this share never does
_STEADY = 0.15  # the most that a sum of undeclared shares varies, beside one of independent outcomes


def complete_shares(group: Shares, Y: list[Array]) -> None:
    """Where just one share is missing, it is what the others leave of the total."""
    shares = np.array([Y[j] for j in group.outcomes])
    missing = np.isnan(shares)
    if missing.any():
        rest = group.total - np.where(missing, 0, shares).sum(axis=0)
        for j, gaps in zip(group.outcomes, missing & (missing.sum(axis=0) == 1), strict=True):
            Y[j] = np.where(gaps, rest, Y[j])


def balance(encoding: Encoding, group: Shares, Y: list[Array], used: Mask | None, start: int) -> None:
    """Check the total, and spread what rounding left over evenly, so that no share is treated unlike the rest."""
    shares = np.array([Y[j] for j in group.outcomes])
    if used is not None:
        shares[:, ~used] = np.nan
    gap = shares.sum(axis=0) - group.total
    if (bad := beyond_rounding(shares, group.total)).any():
        at, names = int(bad.argmax()), " + ".join(encoding.names[j] for j in group.outcomes)
        cause = (
            f"in {{row}}, {names} is {gap[at] + group.total:.7g}, which is further from {group.total:g} "
            "than rounding explains. Mend the data, or add the share that is not listed."
        )
        raise BadRow(cause, group.statement.span, start + at)
    for j, share in zip(group.outcomes, shares, strict=True):
        Y[j] = share - gap / len(shares)


def beyond_rounding(shares: Array, total: float, spread: float = np.inf) -> Mask:
    """The rows whose shares, a (k, n) array, miss the total by more than their last decimals allow.

    Far from 0, any sum is near its mean. So where `spread` is given, a gap must be small beside that too.
    """
    gap = np.abs(shares.sum(axis=0) - total)
    scale = np.minimum(abs(total) or np.abs(shares).sum(axis=0), spread / _NEVER)
    beyond: Mask = gap > _ALWAYS * scale
    if beyond.any():
        allowed = sum(_last_place(share[np.isfinite(share)]) for share in shares) / 2
        beyond &= gap > np.minimum(1.001 * allowed, _NEVER * scale)
    return beyond


def _last_place(values: Array) -> float:
    """The unit that most values are rounded to, even if they were stored in single precision; 0 if there is none."""
    for decimals in range(6):
        if np.mean(np.abs(np.round(values, decimals) - values) <= 2e-7 * np.abs(values)) > 0.999:
            return 10.0**-decimals
    return 0.0


def suspects(Y: Array, constant: Array) -> Iterator[tuple[Index, float, float]]:
    """Sets of columns of Y whose sum hardly varies, from summary rows on which all are observed.

    Each comes with that sum, and with the spread that it would have if the columns were independent.
    """
    if not len(Y) > Y.shape[1] > 1:
        return
    means = constant @ Y / (constant @ constant)
    centred = (Y - constant[:, None] * means) / np.sqrt(constant @ constant)
    if not (sd := lengths(centred)).all():
        return
    values, vectors = np.linalg.eigh((centred / sd).T @ (centred / sd))
    for vector in vectors.T[values < _STEADY]:  # not the weakest alone: honest outcomes can be closer than shares
        weights = vector / sd
        members = np.flatnonzero(weights / weights[np.abs(vector).argmax()] > 0.5)
        left, spread = np.linalg.norm(centred[:, members].sum(axis=1)), np.linalg.norm(sd[members])
        if left <= _STEADY * spread:
            yield members, _roundest(means[members].sum(), left + 1e-12 * np.abs(means).max()), float(spread)


def _roundest(value: float, slack: float) -> float:
    rounded = (float(np.round(value, decimals)) + 0.0 for decimals in range(-15, 30))
    return next((near for near in rounded if abs(near - value) <= slack), value)


def statement(encoding: Encoding, members: Index, total: float) -> str:
    """The statement that would declare these outcomes to add up."""
    return f"{' + '.join(text(Name(encoding.names[j])) for j in members)} = {total:.9g}"
