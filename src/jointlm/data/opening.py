"""Which source serves which kind of data."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from jointlm.data.arrays import Arrays
from jointlm.data.arrow import ArrowTable
from jointlm.data.cluster import DaskFrame
from jointlm.data.files import open_file
from jointlm.data.foreign import reading
from jointlm.data.frames import PandasFrame
from jointlm.data.memory import Columns
from jointlm.data.source import Column, Source
from jointlm.errors import DataError


def open_source(data: Any) -> Source:
    """A pandas, Polars, Arrow or Dask table, a dict of arrays or a path, as a `Source`."""
    if isinstance(data, pd.DataFrame):
        return PandasFrame(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping):
        return Arrays(data)
    if isinstance(data, str | os.PathLike):
        return open_file(data)
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return DaskFrame(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        with reading("the table"):
            return ArrowTable(pa.table(data))
    raise DataError(
        "the data must be a pandas, Polars, Arrow or Dask table, a dict of arrays or a path, "
        f"not {type(data).__name__}.{' Call its collect() first.' if hasattr(data, 'collect') else ''}"
    )


def from_columns(
    columns: Mapping[str, Column], index: "pd.Index[Any] | None" = None, where: Callable[[int], str] | None = None
) -> Source:
    """A source of ready columns. `where` names a row for error messages."""
    return Columns(columns, index, where)
