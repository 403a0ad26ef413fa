"""Arrow tables, and Polars frames through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jointlm.data.columns import Reader
from jointlm.data.memory import InMemory
from jointlm.data.source import Column, Role


class ArrowTable(InMemory):
    def __init__(self, table: Any, file: str | None = None, reader: Reader | None = None) -> None:
        super().__init__(table.column_names)
        self._reader = reader or self._reader
        self._table, self.size, self._file = table, table.num_rows, file

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return list(as_polars_means(self._table.select(positions)).columns)

    def _convert(self, values: Any, name: str, role: Role) -> Column:
        column = super()._convert(values, name, role)
        # Arrow and Polars wrap NumPy arrays without a copy, and their owner may still write to those.
        return column.copy() if isinstance(column, np.ndarray) and self._file is None else column

    def frame(self) -> pd.DataFrame:
        return to_frame(self._table)


def to_frame(table: Any) -> pd.DataFrame:
    table = as_polars_means(table)
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(kind := field.type):  # not every Arrow gives pandas codes that are unsigned
            signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            table = table.set_column(position, field.name, table.column(position).cast(signed))
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    return frame


def as_polars_means(table: Any) -> Any:
    """Polars' Categorical has no order of its own. Its Enum has one, and is the only way to set a reference level."""
    for position, field in enumerate(table.schema):
        marks = b" ".join(field.metadata or ())
        if pa.types.is_dictionary(field.type) and (b"_PL_ENUM" in marks or b"_PL_CATEGORICAL" in marks):
            values = table.column(position).cast(pa.dictionary(pa.int32(), pa.large_string()))
            values = values if b"_PL_ENUM" in marks else values.cast(pa.large_string())
            table = table.set_column(position, field.name, values)
    return table
