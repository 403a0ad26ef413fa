"""Parquet files, and folders of them."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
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
PART_ROWS = 2_000_000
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


@dataclass(frozen=True)
class Part:
    """Row groups of one file. A dataset's own scanner would read whole groups ahead, however large they are."""

    path: str
    keys: dict[str, Any]  # from the names of its folders
    schema: Any  # of all the files
    groups: range

    def tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        schema = pa.schema([self.schema.field(position) for position in positions])
        rows = max(1024, _BATCH_CELLS // max(4, len(schema)))
        try:
            with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 16) as file:
                if not any(file.metadata.row_group(group).num_rows for group in self.groups):
                    yield as_polars_means(schema.empty_table())
                    return
                stored = [name for name in schema.names if name in file.schema_arrow.names]
                for batch in file.iter_batches(rows, self.groups, stored, use_threads=False):
                    columns = [_column(batch, field, self.keys) for field in schema]
                    yield as_polars_means(pa.Table.from_arrays(columns, schema=schema))
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"cannot read {self.path}: {error}") from error


class Parquet(Streamed):
    def __init__(self, path: Path, name: str) -> None:
        dataset = ds.dataset(path, format="parquet", partitioning="hive")
        files = sorted(dataset.get_fragments(), key=lambda file: _natural(file.path))
        if not files:
            raise DataError(f"{name} is a folder without Parquet files.")
        stamp = Stamp((Path(file.path) for file in files), name)
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        super().__init__(schema.names, name, stamp)
        self._reader = self.reader = _LostCategories(dataset.schema)
        self.parts = [part for file in files for part in _parts(file, schema)]
        self.size = sum(file.metadata.num_rows for file in files)

    def _tables(self, positions: Sequence[int]) -> Generator[Any, None, None]:
        for part in self.parts:
            yield from part.tables(positions)

    def _frame(self, table: Any) -> pd.DataFrame:
        return to_frame(table)

    def held_if_small(self) -> Source:
        if (self.size or 0) * self._header.width > SMALL_CELLS:
            return self
        return ArrowTable(pa.concat_tables(self._read(range(self._header.width))), self._file, self._reader)


def _parts(file: Any, schema: Any) -> list[Part]:
    keys, groups = ds.get_partition_keys(file.partition_expression), range(file.metadata.num_row_groups)
    step = max(1, len(groups) * PART_ROWS // max(1, file.metadata.num_rows))
    return [Part(file.path, keys, schema, groups[start : start + step]) for start in groups[::step] or [0]]


def _column(batch: Any, field: Any, keys: dict[str, Any]) -> Any:
    """From the file, or from the name of its folder (`year=2020`), or missing."""
    if field.name in batch.schema.names:
        return batch[field.name].cast(field.type)
    return pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))


def _natural(path: str) -> list[Any]:
    """`part.2` comes before `part.10`, as Dask and Spark wrote them. `lag` depends on it."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split("([0-9]+)", path))]
