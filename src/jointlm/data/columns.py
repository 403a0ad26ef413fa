"""From an array of NumPy, pandas or Arrow to a `Column`."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jointlm.data.source import Coded, Column
from jointlm.errors import DataError

MISSING = ("", "NA")
LOGICAL_LEVELS = ("FALSE", "TRUE")


class Reader:
    """Converts arrays that know their type. `cells.Cells` does the same for files in which everything is text."""

    decimal = "."
    guesses = False  # whether a column's type depends on which of its cells are seen

    def column(self, values: Any, name: str, label: bool) -> Column:
        """A `label` only tells rows apart, so it may hold dates, and ids too long for float64."""
        if isinstance(values, np.ndarray) and values.dtype.kind in ("f" if label else "fiu"):
            return values.astype(np.float64, copy=False)
        if isinstance(values, np.ndarray) and values.dtype.kind == "c":
            raise DataError(f"column {name!r} holds complex numbers. Use their real and imaginary parts.")
        if isinstance(values, pd.Categorical):
            return _categories(values.codes, values.categories.tolist(), bool(values.ordered), name)
        if isinstance(values, pd.arrays.PeriodArray):
            values = values.to_timestamp()
        if isinstance(values, pd.arrays.ArrowExtensionArray):
            values = pa.array(values)
        if isinstance(values, pa.ChunkedArray) and pa.types.is_dictionary(values.type):
            values = _with_one_dictionary(values, name)
        try:
            return _from_arrow(to_arrow(values), name, label)
        except pa.ArrowException as error:
            raise DataError(f"column {name!r} holds cells that are neither numbers nor text: {error}") from error

    def text(self, values: Any, name: str) -> Coded:
        """The same cells as text, because others in their column are."""
        column = self.column(values, name, label=True)
        if isinstance(column, Coded):
            return Coded(column.codes, column.levels, "text")
        return to_text(to_arrow(values).cast(pa.string()))

    def settles(self, values: Any, column: Column, label: bool) -> bool:
        """Whether the first rows of a column, converted to `column`, tell the type and levels of all its rows."""
        kind = to_arrow(values).type
        may_be_long = kind in (pa.int64(), pa.uint64()) or pa.types.is_decimal(kind)
        return not (pa.types.is_null(kind) or pa.types.is_dictionary(kind) or (label and may_be_long))


def series_array(series: "pd.Series[Any]") -> Any:
    """As pandas holds it, without a copy."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def to_arrow(values: Any) -> Any:
    """One Arrow array. Cells of mixed types become text, unless all are numbers."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _inferred(values)
    if values.type in (pa.string_view(), pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_string())
    if isinstance(values, pa.ChunkedArray):
        return (
            values.chunk(0) if values.num_chunks == 1 else pa.concat_arrays(values.chunks or [pa.nulls(0, values.type)])
        )
    return values


def _inferred(values: Any) -> Any:
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _mixed(np.asarray(values, dtype=object))
    if values.dtype != object:
        return array
    # Arrow makes every cell like the first date: it drops later times of day, and takes a number for a date.
    forced = pa.types.is_temporal(array.type) and len(_types(values)) > 1
    return _mixed(values) if forced or isinstance(array.type, pa.BaseExtensionType) else array  # such as UUIDs


def _types(cells: NDArray[np.object_]) -> set[type]:
    return set(map(type, cells[~pd.isna(cells)]))


def _mixed(cells: NDArray[np.object_]) -> Any:
    text, types = pa.array(np.frompyfunc(_label, 1, 1)(cells), pa.large_string(), mask=pd.isna(cells)), _types(cells)
    if bool not in types and all(issubclass(kind, int | float | Decimal | np.integer | np.floating) for kind in types):
        numbers = text.cast(pa.float64())
        return text if is_long(to_numbers(numbers)) else numbers
    return text


def is_long(numbers: NDArray[np.float64]) -> bool:
    """Whether distinct whole numbers may have been rounded to the same float."""
    return bool((np.abs(numbers) >= 2**53).any())


def _with_one_dictionary(values: Any, name: str) -> Any:
    """Parts of an Arrow column may each list their own levels. Then nobody chose an order, and it is text."""
    parts = [part for part in values.chunks if len(part.dictionary)]
    if all(part.dictionary.equals(parts[0].dictionary) for part in parts[1:]):
        return values
    if values.type.ordered:
        raise unlike_orders_error(name)
    return values.cast(pa.large_string())


def _from_arrow(values: Any, name: str, label: bool) -> Column:
    kind, types = values.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        return to_text(values, MISSING)
    if types.is_dictionary(kind):
        return _categories(_codes(values.indices), values.dictionary.to_pylist(), kind.ordered, name)
    if types.is_boolean(kind):
        return Coded(_codes(values), LOGICAL_LEVELS, "logical")
    if types.is_temporal(kind):
        if not label:
            raise dates_error(name)
        return to_numbers(values.cast(pa.int64())) if types.is_duration(kind) else to_text(iso(values))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        # Arrow's own cast from decimals is not correctly rounded; its parser of text is.
        numbers = to_numbers(values.cast(pa.string()) if types.is_decimal(kind) else values)
        inexact = label and not types.is_floating(kind) and is_long(numbers)
        return to_text(values.cast(pa.string())) if inexact else numbers
    raise DataError(f"column {name!r} holds {kind}, but a model needs numbers, text, logicals or categories.")


def unlike_orders_error(name: str) -> DataError:
    return DataError(
        f"column {name!r} is ordered, but parts of the data list different levels. Give them all the same."
    )


def dates_error(name: str) -> DataError:
    return DataError(
        f"column {name!r} holds dates or times. Convert it to numbers, such as days since the start, "
        "or wrap it in factor() for a level per date."
    )


def to_text(values: Any, missing: Collection[str] = ()) -> Coded:
    encoded = values.dictionary_encode()
    codes, levels = _codes(encoded.indices), encoded.dictionary.to_pylist()
    return _without(Coded(codes, tuple(levels), "text"), missing)


def _without(column: Coded, missing: Collection[str]) -> Coded:
    kept = [level not in missing for level in column.levels]
    if all(kept):
        return column
    recode = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
    return Coded(recode[column.codes], tuple(level for level in column.levels if level not in missing), column.kind)


def to_numbers(values: Any) -> NDArray[np.float64]:
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _codes(values: Any) -> NDArray[np.int32]:
    codes = values if values.type == pa.int32() else values.cast(pa.int32())
    return np.asarray((codes.fill_null(-1) if codes.null_count else codes).to_numpy())


def _categories(codes: Any, levels: Sequence[object], ordered: bool, name: str) -> Coded:
    labels = tuple(map(_label, levels))
    if len(set(labels)) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise DataError(f"column {name!r} has two categories that are both written {twice!r}. Rename one.")
    # A copy: the owner may write to them, and pandas keeps them so narrow that sums would overflow.
    column = Coded(codes.astype(np.int32), labels, "ordered" if ordered else "category")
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


def iso(values: Any) -> Any:
    """Dates and times as text that sorts in time order, whatever their unit; those with a zone are in UTC."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    return pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00(\.0*)?|\.0*|(\.\d*[1-9])0*)$", r"\3")


def concatenate(parts: Sequence[Column]) -> Column:
    """Stretches of one column, end to end."""
    coded = [part for part in parts if isinstance(part, Coded)]
    if not coded:
        return np.concatenate(parts)  # type: ignore[arg-type]
    places: dict[str, int] = {}
    codes = []
    for part in coded:
        recode = np.array([*(places.setdefault(level, len(places)) for level in part.levels), -1], dtype=np.int32)
        codes.append(recode[part.codes])
    return Coded(np.concatenate(codes), tuple(places), coded[0].kind)
