"""A dict of arrays as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jointlm.data.arrow import to_frame
from jointlm.data.columns import series_array
from jointlm.data.memory import InMemory
from jointlm.errors import DataError


class Arrays(InMemory):
    """Arrays, lists or Series, matched by position. They are copied, since nothing else guards them."""

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        super().__init__(arrays)
        self._values = [_own_copy(values, name) for name, values in arrays.items()]
        lengths = {len(values): name for name, values in zip(arrays, self._values, strict=True)}
        if len(lengths) > 1:
            shown = ", ".join(f"{name!r} has {length:,} rows" for length, name in lengths.items())
            raise DataError(f"the columns differ in length: {shown}.")
        self.size = next(iter(lengths), 0)
        indexes = [values.index for values in arrays.values() if isinstance(values, pd.Series)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise DataError("the Series in the data have different indexes. Align them first: pd.DataFrame(data).")
        self._index = indexes[0].copy() if indexes else pd.RangeIndex(self.size)

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return [self._values[position] for position in positions]

    def index(self) -> "pd.Index[Any]":
        return self._index.copy()

    def frame(self) -> pd.DataFrame:
        columns = {name: pd.Series(self._values[self._header.position(name)], copy=True) for name in self.names}
        return pd.DataFrame(columns).set_axis(self.index())


def _own_copy(values: Any, name: object) -> Any:
    if type(values) is np.ndarray and values.ndim == 1:
        return values.astype(values.dtype if values.dtype.isnative else values.dtype.newbyteorder("="))
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__") or _depth(values) != 1:
        raise DataError(f"column {name!r} must be a list or an array of one dimension. Pass a constant through env.")
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), dtype=object)  # masked cells are None
    if hasattr(values, "to_arrow"):  # Polars; NumPy would lose its categories, and Arrow's
        values = to_frame(pa.table(values.to_frame())).iloc[:, 0]
    elif isinstance(values, pa.Array | pa.ChunkedArray):
        values = to_frame(pa.table({"": values})).iloc[:, 0]
    return series_array(pd.Series(values, copy=True))


def _depth(values: Any) -> int:
    return len(getattr(values, "shape", [None]))
