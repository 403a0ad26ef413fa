"""Rounding. An estimate keeps the digits that its error can tell apart."""

import math
from collections.abc import Iterable, Sequence

MISSING = "n/a"
_DIGITS = 3  # of a standard error
_MOST_DECIMALS, _MOST_FIGURES = 7, 9  # past these, an exponent is shorter


def decimals(size: float, digits: int = _DIGITS) -> int | None:
    """The places that show so many digits of `size`: negative for large ones, None for 0 and NaN."""
    return digits - 1 - math.floor(math.log10(abs(size))) if size and math.isfinite(size) else None


def rounded(x: float, places: int | None) -> str:
    if not math.isfinite(x):
        return MISSING if math.isnan(x) else str(x)
    if places is None:
        return exact(x)
    figures = 1 + math.floor(math.log10(abs(x))) if x else 1
    if -3 <= places <= _MOST_DECIMALS and figures + max(places, 0) <= _MOST_FIGURES + 3 * (places >= 0):
        return f"{x:z.{max(places, 0)}f}"
    return f"{x:.{min(max(figures + places, 2), _MOST_FIGURES) - 1}e}" if x else "0"


def exact(x: float) -> str:
    """A number that was given rather than estimated."""
    return f"{x:z.6g}"


def shared_places(sizes: Iterable[float], digits: int = _DIGITS) -> list[int | None]:
    """The places for each of a table's rows: the same for all where that costs few digits."""
    own = [decimals(size, digits) for size in sizes]
    known = [places for places in own if places is not None]
    if known and max(known) - min(known) <= 3 and max(known) <= _MOST_DECIMALS:
        return [None if places is None else max(known) for places in own]
    return own


def column(values: Sequence[float], digits: int = 4) -> list[str]:
    return list(map(rounded, values, shared_places(values, digits)))


def statistic(x: float) -> str:
    return rounded(x, 2) if not abs(x) >= 1e5 else f"{x:.1e}"


def degrees(dfs: Sequence[float]) -> list[str]:
    """A column of degrees of freedom, with a decimal if any needs it."""
    places = int(any(df < 1000 and abs(df - round(df)) > 1e-5 for df in dfs))
    return [rounded(df, places) for df in dfs]


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else rounded(p, 4)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
