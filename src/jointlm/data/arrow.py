"""Arrow tables, and Polars frames through them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from jointlm.data.memory import InMemory


class ArrowTable(InMemory):
    def __init__(self, table: Any) -> None:
        super().__init__(table.column_names)
        self._table, self.size = table, table.num_rows

    def _arrays(self, positions: Sequence[int]) -> Sequence[Any]:
        return self._table.select(positions).columns

    def frame(self) -> pd.DataFrame:
        frame: pd.DataFrame = self._table.to_pandas(ignore_metadata=True)
        return frame
