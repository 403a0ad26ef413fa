"""Parquet files, and folders of them."""

import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from jointlm.data.arrow import ArrowTable, as_polars_means, to_frame
from jointlm.data.columns import Reader
from jointlm.data.source import Coded, Column, Source
from jointlm.data.streamed import Stamp, Streamed
from jointlm.errors import DataError

SMALL_CELLS = 2_000_000  # a larger table is streamed
_BATCH_CELLS = 1 << 18


class _LostCategories(Reader):
    """Parquet keeps only categories of text. Others come back as numbers, which would get a slope."""

    def __init__(self, schema: Any) -> None:
        saved = (schema.pandas_metadata or {}).get("columns", ())
        self._names = {column["name"] for column in saved if column["pandas_type"] == "categorical"}

    def column(self, values: Any, name: str, label: bool) -> Column:
        column = super().column(values, name, label)
        if name in self._names and not label and not isinstance(column, Coded):
            raise DataError(
                f"column {name!r} was saved as categories, but Parquet kept only numbers. Write factor({name})."
            )
        return column


class Parquet(Streamed):
    """Reads file by file, since a dataset's own scanner reads whole row groups ahead, however large they are."""

    def __init__(self, path: Path, name: str) -> None:
        dataset = ds.dataset(path, format="parquet", partitioning="hive")
        parts = sorted(dataset.get_fragments(), key=lambda part: _natural(part.path))
        if not parts:
            raise DataError(f"{name} is a folder without Parquet files.")
        self._keys = {part.path: ds.get_partition_keys(part.partition_expression) for part in parts}
        stamp = Stamp(map(Path, self._keys), name)
        schemas = [dataset.schema, *(part.physical_schema for part in parts)]
        self._schema = pa.unify_schemas(schemas, promote_options="permissive")
        super().__init__(self._schema.names, name, stamp)
        self._reader = _LostCategories(dataset.schema)
        self.size = sum(part.metadata.num_rows for part in parts)

    def _tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        schema = pa.schema([self._schema.field(position) for position in positions])
        rows = max(1024, _BATCH_CELLS // max(4, len(schema)))
        try:
            if not self.size:
                yield as_polars_means(schema.empty_table())
            for path, keys in self._keys.items():
                with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
                    stored = [name for name in schema.names if name in file.schema_arrow.names]
                    for batch in file.iter_batches(rows, columns=stored, use_threads=False):
                        columns = [_column(batch, field, keys) for field in schema]
                        yield as_polars_means(pa.Table.from_arrays(columns, schema=schema))
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"cannot read {self._file}: {error}") from error

    def _frame(self, table: Any) -> pd.DataFrame:
        return to_frame(table)

    def held_if_small(self) -> Source:
        if (self.size or 0) * self._header.width > SMALL_CELLS:
            return self
        return ArrowTable(pa.concat_tables(self._read(range(self._header.width))), self._file, self._reader)


def _column(batch: Any, field: Any, keys: dict[str, Any]) -> Any:
    """From the file, or from the name of its folder (`year=2020`), or missing."""
    if field.name in batch.schema.names:
        return batch[field.name].cast(field.type)
    return pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))


def _natural(path: str) -> list[Any]:
    """`part.2` comes before `part.10`, as Dask and Spark wrote them. `lag` depends on it."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", path))]
