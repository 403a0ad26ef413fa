"""From an array of NumPy, pandas or Arrow to a `Column`."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointlm.data.source import Coded, Column
from jointlm.errors import DataError

MISSING = ("", "NA")
LOGICAL_LEVELS = ("FALSE", "TRUE")
EXACT = 2**53  # float64 tells whole numbers apart below this


def to_column(values: Any, name: str, label: bool, missing: Collection[str] = MISSING) -> Column:
    """Convert an array. A `label` only tells rows apart, so it may hold dates, and ids too long for float64."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values.astype(np.float64, copy=False)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and not label:
        return values.astype(np.float64)
    if isinstance(values, pd.Categorical):
        return _categories(values.codes, values.categories.tolist(), bool(values.ordered), name)
    if isinstance(values, pd.arrays.PeriodArray):
        values = values.to_timestamp()
    return _from_arrow(to_arrow(values), name, label, missing)


def to_arrow(values: Any) -> Any:
    """One Arrow array. Cells of mixed types become text."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            cells = np.asarray(values, dtype=object)
            values = pa.array(np.frompyfunc(_label, 1, 1)(cells), pa.large_string(), mask=pd.isna(cells))
    if values.type in (pa.string_view(), pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_string())
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _from_arrow(values: Any, name: str, label: bool, missing: Collection[str]) -> Column:
    kind, types = values.type, pa.types
    if is_text(kind):
        return to_text(values, missing)
    if types.is_dictionary(kind):
        return _categories(_codes(values.indices), values.dictionary.to_pylist(), kind.ordered, name)
    if types.is_boolean(kind):
        return Coded(_codes(values), LOGICAL_LEVELS, "logical")
    if types.is_temporal(kind):
        if not label:
            raise dates_error(name)
        return _numbers(values.cast(pa.int64())) if types.is_duration(kind) else to_text(_iso(values))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        # Arrow's own cast from decimals is not correctly rounded; its parser of text is.
        numbers = _numbers(values.cast(pa.string()) if types.is_decimal(kind) else values)
        inexact = label and not types.is_floating(kind) and (np.abs(numbers) >= EXACT).any()
        return to_text(values.cast(pa.string())) if inexact else numbers
    raise DataError(f"column {name!r} holds {kind}, but a model needs numbers, text, logicals or categories.")


def dates_error(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds dates or times. Convert it to numbers, such as days since the start, "
        "or wrap it in factor() for a level per date."
    )


def to_text(values: Any, missing: Collection[str] = ()) -> Coded:
    encoded = values.dictionary_encode()
    codes, levels = _codes(encoded.indices), encoded.dictionary.to_pylist()
    return _without(Coded(codes, tuple(levels), "text"), missing)


def _without(column: Coded, missing: Collection[str | None]) -> Coded:
    kept = [level not in missing for level in column.levels]
    if all(kept):
        return column
    recode = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
    return Coded(recode[column.codes], tuple(level for level in column.levels if level not in missing), column.kind)


def _numbers(values: Any) -> "np.typing.NDArray[np.float64]":
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _codes(values: Any) -> "np.typing.NDArray[np.int32]":
    codes = values if values.type == pa.int32() else values.cast(pa.int32())
    return np.asarray((codes.fill_null(-1) if codes.null_count else codes).to_numpy())


def _categories(codes: Any, levels: Sequence[object], ordered: bool, name: str) -> Coded:
    labels = tuple(map(_label, levels))
    if len(set(labels)) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise DataError(f"column {name!r} has two categories that are both written {twice!r}. Rename one.")
    # pandas keeps codes as narrow as it can, where sums of them would overflow.
    column = Coded(codes.astype(np.int32, copy=False), labels, "ordered" if ordered else "category")
    return _without(column, ["None"]) if None in levels else column


def _label(value: object) -> str:
    """A cell as R would write it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return LOGICAL_LEVELS[int(value)]
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return str(value).removesuffix(" 00:00:00")


def _iso(values: Any) -> Any:
    """Dates and times as text that sorts in time order, whatever their unit; those with a zone are in UTC."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    return pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00(\.0*)?|\.0*|(\.\d*[1-9])0*)$", r"\3")
