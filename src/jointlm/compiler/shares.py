"""Outcomes that add up, row by row."""

import numpy as np

from jointlm.compiler.encoding import Encoding, Shares
from jointlm.compiler.rows import BadRow
from jointlm.core.linalg import Array, Index, Mask, lengths
from jointlm.language import Name, text

_ALWAYS = 5e-4  # a gap of this share of the total passes however many decimals are shown: the parts were rounded
_NEVER = 0.05  # and one above this share never does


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
        raise BadRow(cause, group.statement.span if group.statement else None, start + at)
    for j, share in zip(group.outcomes, shares, strict=True):
        Y[j] = share - gap / len(shares)


def beyond_rounding(shares: Array, total: float) -> Mask:
    """The rows whose shares, a (k, n) array, miss the total by more than their last decimals allow."""
    gap = np.abs(shares.sum(axis=0) - total)
    scale = abs(total) or np.abs(shares).sum(axis=0)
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


def suspected(Y: Array, constant: Array) -> tuple[Index, float] | None:
    """Columns of Y whose sum hardly varies, and that sum, from summary rows on which all are observed."""
    if not len(Y) > Y.shape[1] > 1:
        return None
    means = constant @ Y / (constant @ constant)
    centred = Y - constant[:, None] * means
    spread = lengths(centred)
    if not spread.all():
        return None
    weakest = np.linalg.eigh((centred / spread).T @ (centred / spread))[1][:, 0] / spread
    members = np.flatnonzero(weakest / weakest[np.abs(weakest * spread).argmax()] > 0.5)
    left = centred[:, members].sum(axis=1)
    if len(members) < 2 or np.sqrt(left @ left) > 0.1 * spread[members].max():
        return None
    total, slack = means[members].sum(), np.sqrt(left @ left / (constant @ constant)) + 1e-12 * np.abs(means).max()
    roundest = (float(np.round(total, decimals)) + 0.0 for decimals in range(-15, 30))
    return members, next((value for value in roundest if abs(value - total) <= slack), total)


def statement(encoding: Encoding, members: Index, total: float) -> str:
    """The statement that would declare these outcomes to add up."""
    return f"{' + '.join(text(Name(encoding.names[j])) for j in members)} = {total:.9g}"
